import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stallhorn.events.redaction import redact

SECRET = "s3cr3tV4lue99"
PLACES = [
    "postgresql+psycopg://etl:{}@db.example.com:5432/dwh",
    "redis://:{}@cache:6379/0",
    "smtp://etl@example.com:{}@mail.example.com",
    "jdbc:oracle:thin:etl/{}@db:1521/dwh",
    "host=db user=etl password={} dbname=dwh",
    "Server=db;Uid=etl;Pwd={};Encrypt=yes",
    "Server=db;Password={};Initial Catalog=dwh",
    "Server=db;PWD={{{}}};Encrypt=yes",
    "AccountName=lake;AccountKey={};EndpointSuffix=core.example.com",
    "PGPASSWORD={} psql -h db",
    "DB_PASS={}",
    "AWS_SECRET_ACCESS_KEY = {}",
    "spark.hadoop.fs.s3a.secret.key={} --class Main",
    "connect(user='etl', password='{}', port=5432)",
    "connect(user=etl, password={})",
    '{{"user": "etl", "password": "{}", "port": 5432}}',
    '{{"clientSecret":"{}","tenant":"a"}}',
    '{{"password":{},"tenant":"a"}}',
    "{{'api_key': b'{}'}}",
    '"{{\\"access_token\\": \\"{}\\", \\"scope\\": \\"all\\"}}"',
    "password: {}\nhost: db",
    "X-Api-Key: {}",
    "Authorization: Bearer {}",
    "Authorization: Basic {}",
    "Authorization: Token {}",
    "Authorization: {}",
    "headers={{'Authorization': '{}', 'Accept': '*/*'}}",
    "Invalid header value b'Bearer {}\\n'",
    "https://api.example.com/v1?token={}&page=2",
    "https://api.example.com/v1?page=2&apikey={}",
    "https://maps.example.com/v1?key={} (Caused by Timeout)",
    "https://lake.example.com/a?X-Amz-Expires=60&X-Amz-Signature={}&X-Amz-Date=20260112",
    "https://lake.example.com/a?sv=2022-11-02&sig={}",
    "dbt run --password {} --target prod",
    "Command '['tool', '--api-token', '{}', 'sync']' returned non-zero exit status 1.",
    "curl -u etl:{} https://api.example.com",
    "mysql -h db -u etl -p{} dwh",
    "sshpass -p {} ssh files.example.com",
    "CREATE USER etl WITH PASSWORD '{}' VALID UNTIL 'infinity'",
    "CREATE USER etl IDENTIFIED BY '{}'",
    "-----BEGIN OPENSSH PRIVATE KEY-----{}-----END OPENSSH PRIVATE KEY----- is not valid",
]
# Put together here, so that no scanner takes this file for a leak.
KEYS = [
    "xoxb" + "-1234567890-abcdefABCDEF",
    "xapp" + "-1-A0123-4567-abcdef",
    "AKIA" + "ABCDEFGH12345678",
    "ghp" + "_" + "a1" * 18,
    "glpat" + "-" + "a1" * 10,
    "sk" + "-proj-" + "a1" * 20,
    "sk" + "_live_" + "a1" * 12,
    "AIza" + "a" * 35,
    "ya29" + "." + "a1" * 20,
    "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
    "dapi" + "a1" * 16,
    "whsec" + "_" + "a1" * 16,
]
HARMLESS = [
    'connection to server at "dwh.example.com" (10.2.0.4), port 5432 failed: Connection refused',
    'FATAL:  password authentication failed for user "etl"',
    "Access denied for user 'etl'@'10.0.0.4' (using password: YES)",
    "An error occurred (ExpiredToken) when calling the GetObject operation: The provided token has expired.",
    "Invalid token: signature has expired",
    "Unexpected token: expected a comma.",
    "Bearer token is missing. Basic authentication is off.",
    'WWW-Authenticate: Bearer realm="api"',
    "KeyError: 'password'",
    "duplicate key value violates unique constraint: Key (id)=(7) already exists; partition_key=2026-01-12",
    "max_tokens=4096, token_count: 17, bypass=1, password=None",
    "if password == other",
    "https://example.com:8443/users/data@example.com",
    "https://example.com/a?code=404 and git@example.com:data/dags.git",
    "abfss://a-rather-long-container-name@lake.dfs.core.windows.net/raw",
    "arn:aws:secretsmanager:eu-west-1:111122223333:secret:prod/dwh",
    "task-0123456789abcdef0123456789abcdef in Asia/Tokyo",
    "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----",
]


@pytest.mark.parametrize("place", PLACES)
def test_the_secret_is_masked_and_nothing_else(place):
    assert redact(place.format(SECRET)) == place.format("***")


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:5])
def test_a_key_of_a_well_known_shape_is_masked_anywhere(key):
    assert redact(f"'{key}' was refused") == "'***' was refused"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("mysql://etl:p@ss/w#r:d'x@db/dwh", "mysql://etl:***@db/dwh"),
        ("a://u:one@h1,b://u:two@h2", "a://u:***@h1,b://u:***@h2"),
        (f"https://{'a1' * 20}@git.example.com/dags", "https://***@git.example.com/dags"),
        ("password=a,b;c)d&e f", "password=*** f"),
        ("password='two words, and \\' a quote' next", "password='***' next"),
        ('{"password": "cut off here', '{"password": "***'),
        ("password: hunter", "password: ***"),
        ("{'Authorization': 'Bearer abc'}", "{'Authorization': '***'}"),
        ("sent Basic ZXRsOmh1bnRlcg== twice", "sent Basic *** twice"),
        ("Cookie: a=1; session=abc\nHost: x", "Cookie: ***\nHost: x"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\nabcd", "-----BEGIN RSA PRIVATE KEY-----***"),
        ("with url: /services/T0123456/B0123456/abcDEF123 (Caused", "with url: /services/*** (Caused"),
        ("https://api.example.com/bot123456789:AAE-abc_def/sendMessage", "https://api.example.com/bot***"),
    ],
)
def test_an_awkward_secret_is_masked_whole(text, masked):
    assert redact(text) == masked


@pytest.mark.parametrize("text", HARMLESS)
def test_text_with_no_secret_is_left_alone(text):
    assert redact(text) == text


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PLACES + KEYS + HARMLESS), max_size=5), st.sampled_from([" ", "\n", ", ", "; "]))
def test_secrets_among_other_text_are_masked_and_masking_again_changes_nothing(parts, separator):
    once = redact(separator.join(part.format(SECRET) for part in parts))
    assert SECRET not in once
    assert redact(once) == once
