images: convolve  # images, if any, are convolved before the memory
cell: transformer  # attention over the episode's last steps
context: 32  # how many steps it sees, the present one included
memory: 64  # its width
heads: 4  # attention heads, which share the width
hidden: [64]  # widths of the layers after the memory
