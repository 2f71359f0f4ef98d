"""What the menus and buttons do: files, machines, fitting, running, downloading and exchange."""
