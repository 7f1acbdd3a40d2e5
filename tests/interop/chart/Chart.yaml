# The marks by which the post-renderer knows Kuma's proxies, on manifests that are otherwise bare.
apiVersion: v2
name: proxies
version: 1.0.0
