"""What surrounds the views: menus, header, banner, command line and start page."""
