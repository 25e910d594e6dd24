ingress:
  enabled: true
  className: nginx
  host: stallhorn.example.com
  tlsSecret: stallhorn-tls
  annotations: {nginx.ingress.kubernetes.io/proxy-body-size: 4m}
