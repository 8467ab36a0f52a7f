"""Generated C99 for microcontrollers."""
