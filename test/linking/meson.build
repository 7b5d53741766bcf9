# What the libraries need at run time.
