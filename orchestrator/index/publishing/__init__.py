"""List wheels and withdraw them."""
