externalRedis:
  urlSecret: {name: own-redis}
