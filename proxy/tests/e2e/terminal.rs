//! The commands that show an instance in a terminal.
