import pytest

from envbuild.errors import InputError
from envbuild.secret import find_secrets, refuse_secrets
from envbuild.verify.options import parse_options
from tests.support.made_up import github_token, hub_token, login_url, noise

VALUE = noise(12)


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        (f"HF_TOKEN_RO={VALUE}", VALUE),
        (f"READER={hub_token()}", hub_token()),
        (f"NOTE=use {github_token()} here", github_token()),
        ("DB_PASS=123456", "123456"),
        (f"PGPASSWORD={VALUE}", VALUE),
        (f"API_KEY_2={VALUE}", VALUE),
        (f"AWS_SECRET_ACCESS_KEY=/{VALUE}/{VALUE}", f"/{VALUE}/{VALUE}"),
        (f"Authorization=Bearer {VALUE}", VALUE),
        (f"OTEL_EXPORTER_OTLP_HEADERS=team=a,Authorization=Bearer%20{VALUE}", VALUE),
        (f"STORE=Server=db;User=ann;Pwd={VALUE};", VALUE),
        (f"HTTPS_PROXY={login_url('ann:' + VALUE)}", VALUE),
        (f"--api-key first {VALUE}", VALUE),
        (f"--api-key=-{VALUE}", f"-{VALUE}"),
        (f"--hf-token {VALUE}", VALUE),
        (f"--header 'X-Api-Key: {VALUE}'", VALUE),
        (f'--loader-config {{"s3": {{"secretAccessKey": "{VALUE}"}}}}', VALUE),
        (f"--stop-token {hub_token()}", hub_token()),
    ],
    ids=lambda text: text[:12],
)
def test_a_secret_is_refused_by_its_holders_name_and_hidden_in_reports(setting, secret):
    options = parse_options(**{"serve_args" if setting.startswith("-") else "env": [setting]})
    holder = setting.replace("=", " ").split()[0]
    found = find_secrets(options.own.env, options.own.serve_args)
    with pytest.raises(InputError, match=holder) as raised:
        refuse_secrets(found, "")
    assert secret not in f"{raised.value} {found} {options.own_setup}"


@pytest.mark.parametrize(
    "setting",
    [
        "--stop-token </s>",
        "--eos-token END",
        "--think-end-token <|end|>",
        "--stop-token-ids 151643 151645",
        "--max-num-batched-tokens 8192",
        "--tokenizer org/name",
        "--ssl-keyfile key.pem",
        "--speculative-token-map org/maps/freq.pt",
        "--served-model-name Qwen3-235B-A22B-Instruct-2507-FP8",
        f"--revision {noise(40, '0123456789abcdef')}",
        '--compilation-config {"pass_config": {"enable_fusion": true}}',
        '--hf-overrides {"num_key_value_heads": 8, "eos_token_id": 2, "pad_token": "[PAD]"}',
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "HF_TOKEN=",
        "HF_TOKEN_PATH=token.txt",
        "GOOGLE_APPLICATION_CREDENTIALS=/run/secrets/gcp.json",
        "TOKENIZERS_PARALLELISM=false",
        "COLLECTOR=http://auth:4317/v1",
    ],
)
def test_an_ordinary_setting_is_no_secret(setting):
    options = parse_options(**{"serve_args" if setting.startswith("-") else "env": [setting]})
    assert find_secrets(options.own.env, options.own.serve_args) == []


def test_a_login_in_a_models_address_is_a_secret():
    [secret] = find_secrets({}, model=login_url(f"id:{VALUE}", "bucket/model", "s3"))
    assert (secret.holder, secret.value) == ("--model", VALUE)
