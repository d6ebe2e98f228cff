"""Ask any index what installs where."""
