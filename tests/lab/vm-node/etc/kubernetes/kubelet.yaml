apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}  # reachable only from inside the lab
cgroupDriver: systemd
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100  # a collected image could not be pulled again
resolvConf: ""
runtimeRequestTimeout: 10m
syncFrequency: 20s  # a pod waits this long for its file system to grow
