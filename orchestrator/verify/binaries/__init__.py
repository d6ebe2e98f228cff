"""Readers of ELF, Mach-O and PE files and of the GPU code in them.

They read only the few tables that the rules need, within bounds. pyelftools, macholib and pefile
load whole sections or take longer than inflating the file does; the tests compare with them.
"""
