"""Every feature and interface beside its nearest peer, at three sizes."""
