images: require  # convolve images, and refuse an env that has none
cell: null  # no memory
hidden: [128]  # widths of the layers after the convolutions
activation: relu  # tanh, relu, elu, gelu or silu
