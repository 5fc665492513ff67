"""Train and run convolutional networks on machine code made for your processor."""
