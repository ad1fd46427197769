"""A deployment on separate hosts, made of network namespaces, whose links are cut in mid-job."""
