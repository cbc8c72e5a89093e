"""The ISP stages before and after the network."""
