# Create the app at https://api.slack.com/apps with "From a manifest", and install it in the workspace.
display_information:
  name: Stallhorn
  description: Alerts from Apache Airflow
features:
  bot_user:
    display_name: Stallhorn
  app_home:
    # Where direct messages show.
    messages_tab_enabled: true
    messages_tab_read_only_enabled: true
oauth_config:
  scopes:
    bot:
      # Posts and edits, in the channels that the app has been invited to.
      - chat:write
      # The rest are optional.
      #
      # To post in a public channel without an invitation:
      # - chat:write.public
      #
      # To reach an owner by email address, in a direct message:
      # - users:read
      # - users:read.email
      #
      # To check whether a post whose reply was lost has landed, so that it does not appear twice.
      # These let the app read the conversations that it is in.
      # - channels:history
      # - groups:history    # private channels
      # - channels:read     # if `channel` is a name and not an ID
      # - groups:read       # the same, for private channels
      # - im:history        # direct messages
      # - im:write
settings:
  # Button presses arrive over Socket Mode, so Stallhorn needs no public address. Make an app-level token with
  # connections:write, and give it as `app_token`. For HTTP, turn this off, set request_url, and give `signing_secret`.
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
    # request_url: https://stallhorn.example.com/hooks/slack
  token_rotation_enabled: false
