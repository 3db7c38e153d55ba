"""The program that runs inside the image. It may import the standard library and hardware/arch.py only."""
