images: flatten  # how images enter: flatten, convolve, or require (convolve; refuse an env with none)
cell: null  # no memory
