"""What kube-scheduler would do: the cluster state, filters, scores and the forecast built on them."""
