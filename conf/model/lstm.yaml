images: convolve  # images, if any, are convolved before the memory
cell: lstm  # the kind of memory
memory: 64  # its width
hidden: [64]  # widths of the layers after the memory
