"""What runs in the fork server and its children. The main process never imports it."""
