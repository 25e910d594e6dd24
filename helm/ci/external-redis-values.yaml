externalRedis:
  url: rediss://stallhorn@redis.example.com:6379/0
  passwordSecret: {name: own-redis}
