# Gives the library its back end for several hosts, or the file that stands in for it.
