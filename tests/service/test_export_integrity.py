"""An export is complete or detectably truncated, and agrees with the service on which windows are closed."""

import io
import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from regretless.core.errors import InputError
from regretless.storage.decision_loader import read_database
from regretless.storage.log_reader import read_log_stream
from tests.service.harness import ServiceProcess, execute_sql, find_program, run_daemon, wait_until

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "deploy.md").read_text("utf-8")
DOCUMENTED_SCRIPT = re.search(r"```sh\n(BEFORE=.*?)```", GUIDE, re.DOTALL)[1].replace("90 days ago", "1 day")
EXIT_CODE_SCRIPT = (
    """curl --fail $BANDIT/log -o headline-0.jsonl && curl $BANDIT/prune -d '{"before": 1e12}'"""
)
COUNT_DECISIONS_SQL = "SELECT count(*) FROM regretless_log WHERE kind = 1"


@pytest.fixture
def proxied_service(tmp_path):
    """A service, and the socket of an nginx in front of it with the default HTTP/1.0 upstream."""
    program, socket_path = find_program("nginx"), tmp_path / "nginx.sock"
    find_program("curl")
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        (tmp_path / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; proxy_max_temp_file_size 0;
                {"".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{ listen unix:{socket_path}; location / {{ proxy_pass {service.url}; }} }}
            }}""")
        with run_daemon([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "nginx.log"], socket_path):
            yield service, socket_path


def start_script(script, socket_path):
    prelude = f"""
        curl() {{ command curl -q --silent --noproxy '*' --unix-socket {socket_path} "$@"; }}
        BANDIT=http://localhost/v1/bandits/headline
    """
    return subprocess.Popen(["sh", "-c", prelude + script], cwd=socket_path.parent)


def read_export(content):
    return read_log_stream(io.BytesIO(content), "headline.jsonl")


def test_documented_pruning_complete_export_through_nginx_prunes(proxied_service, tmp_path):
    service, socket_path = proxied_service
    bandit = service.create_bandit("headline", reward_window=None)
    bandit.decide_batch(1000), bandit.decide_batch(500)
    assert start_script(DOCUMENTED_SCRIPT, socket_path).wait(60) == 0
    assert len(read_export(next(tmp_path.glob("headline-*")).read_bytes()).frame) == 1500
    assert execute_sql(service.database_url, COUNT_DECISIONS_SQL) == [(0,)]


@pytest.mark.parametrize("script", [DOCUMENTED_SCRIPT, EXIT_CODE_SCRIPT], ids=["documented", "exit-code"])
def test_pruning_export_failure_behind_nginx_prunes_nothing(proxied_service, script):
    service, socket_path = proxied_service
    bandit = service.create_bandit("headline", reward_window=None)
    bandit.decide_batch(1000)
    bandit.reward(bandit.decide())
    # The export fails on its second chunk. Pruning does not decode rewards, so it would succeed.
    execute_sql(service.database_url, "UPDATE regretless_log SET record = x'7b' WHERE kind = 2")
    assert start_script(script, socket_path).wait(60) != 0
    assert execute_sql(service.database_url, COUNT_DECISIONS_SQL) == [(1001,)]


def test_export_service_killed_behind_nginx_raises_transport_error(proxied_service):
    service, socket_path = proxied_service
    bandit = service.create_bandit("headline")
    for _ in range(25):  # More than the socket buffers hold.
        bandit.decide_batch(1000, context={"text": "x" * 900})
    with (
        httpx.Client(transport=httpx.HTTPTransport(uds=str(socket_path)), timeout=60) as client,
        client.stream("GET", "http://localhost/v1/bandits/headline/log") as response,
    ):
        service.process.kill()
        wait_until(lambda: not service.process.is_alive())
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_read_log_truncated_export_is_rejected(sqlite_service):
    bandit = sqlite_service.create_bandit()
    bandit.reward_batch(bandit.decide_batch(3))
    content = bandit.send_request("GET", "/log").content
    assert len(read_export(content).frame) == len(read_export(content + content).frame) == 3
    line_ends = [match.end() for match in re.finditer(b"\n", content)][:-1]
    for length in line_ends + [end + 20 for end in line_ends]:
        for truncated in content[:length], content[:length] + content, content + content[:length]:
            with pytest.raises(InputError, match="truncated"):
                read_export(truncated)


def test_read_log_export_without_markers_is_accepted(sqlite_service):
    bandit = sqlite_service.create_bandit()
    bandit.decide_batch(3)
    content = bandit.send_request("GET", "/log").content.replace(b',"export":"start"', b"")
    assert len(read_export(b"".join(content.splitlines(keepends=True)[:-1])).frame) == 3


def test_read_log_concatenated_exports_agree_on_closed_windows(sqlite_service):
    bandit = sqlite_service.create_bandit()
    decisions = bandit.decide_batch(4)
    earlier = bandit.send_request("GET", "/log").content
    bandit.reward(decisions[0])
    sqlite_service.advance_clock(3601)
    bandit.decide()
    later = bandit.send_request("GET", "/log").content
    for content in earlier + later, later + earlier:
        assert read_export(content).frame.filter("closed")["reward"].to_list() == [1, 0, 0, 0]


def shift_stored_times(database_url, seconds):
    """Move every stored wall-clock time forward, which is equivalent to stepping the clock back."""
    for sequence, content in execute_sql(
        database_url, "SELECT sequence, record FROM regretless_log WHERE kind IN (1, 2)"
    ):
        record = json.loads(content)
        record |= {key: record[key] + seconds for key in ("time", "closes") if key in record}
        hex_content = json.dumps(record).encode().hex()
        literal = f"decode('{hex_content}', 'hex')" if "://" in database_url else f"x'{hex_content}'"
        execute_sql(database_url, f"UPDATE regretless_log SET record = {literal} WHERE sequence = {sequence}")
    execute_sql(database_url, f"UPDATE regretless_service SET downtime = downtime + {seconds}")


def test_log_readers_clock_stepped_back_agree_with_service(database_url, tmp_path):
    with ServiceProcess(database_url, tmp_path) as service:
        bandit = service.create_bandit(arms=["a"])
        bandit.reward(bandit.decide_batch(4)[0])
        service.advance_clock(3601)
        bandit.reward_batch(bandit.decide_batch(3))
        shift_stored_times(database_url, 7200)
        bandit.reward_batch(bandit.decide_batch(5)[:2])
        assert bandit.get_status()["pending"] == 8
        for log in read_database(database_url), read_export(bandit.send_request("GET", "/log").content):
            assert log.frame["closed"].to_list() == [True] * 4 + [False] * 8
            assert log.frame.filter("closed")["reward"].to_list() == [1, 0, 0, 0]
        successor = service.create_bandit(arms=["a"], warm_start=bandit.name).get_arms()["a"]
        assert (successor["outcomes"], successor["mean"]) == (4, 0.25)
