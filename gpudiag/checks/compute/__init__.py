"""Does every SM compute exactly the right results?"""
