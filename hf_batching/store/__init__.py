"""The folder: its record, its card, saving and inspecting."""
