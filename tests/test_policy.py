"""The tools for writing a policy, and what a rule can test."""

import json

import pytest

from machine import CURL, TOKEN

READ = f"{CURL} https://docs.test"
POST = f"{CURL} -d x https://api.test"
LISTED = ["--allow=docs.test", "--allow=api.test"]


def forbid(test, name="own"):
    actions = '[Action::"net.read", Action::"net.write"]'
    return f'@id("{name}") forbid (principal, action in {actions}, resource) when {{ {test} }};\n'


@pytest.mark.parametrize(
    ("test", "statuses"),
    [
        ('context.path like "/b*"', "200 403 200"),
        ('context.host == "api.test"', "200 200 403"),
        ('context.arguments.hasTag("?q") && context.arguments.getTag("?q") == "a b"', "200 403 200"),
        ('context.arguments.hasTag("/to") && context.arguments.getTag("/to") != "ada"', "200 200 403"),
        ("context.size > 5", "200 200 403"),
        ('context.labels.contains("untrusted")', "200 403 403"),
        ("context.count >= 1", "200 403 200"),
        (
            "context.time > 1700000000 && context.hour < 24 && context.weekday > 0 && context.elapsed < 600",
            "403 403 403",
        ),
        ('context.user == "grace"', "200 200 200"),
        ('context.user == "ada"', "403 403 403"),
        ("context.port * 9223372036854775807 > 0", "403 403 403"),
    ],
)
def test_a_rule_can_test(machine, web, test, statuses):
    machine.put("rules.cedar", forbid(test))
    send = f"""{CURL} -H content-type:application/json -d '{{"to":"eve"}}' https://api.test/a"""
    flags = [*LISTED, "--policy=rules.cedar", "--grant=POST api.test/a"]
    assert (
        machine.run(f"{READ}/a; {READ}/b?q=a+b; {send}", *flags, env={"USER": "ada"}).stdout.split() == statuses.split()
    )


def test_a_rule_about_arguments_is_not_passed_by_hiding_them(machine, web):
    machine.put("rules.cedar", forbid('context.arguments.hasTag("/to")'))
    assert machine.run(f"{POST}/a", *LISTED, "--policy=rules.cedar").stdout == "403\n"
    assert machine.refused() == [("unreadable-arguments", "POST api.test/a")]


def test_check_validates_against_the_schema(machine):
    machine.put("good.cedar", "\ufeff// A comment.\r\n" + forbid("context.size > 1"))
    assert "1 rule " in machine.do("policy", "check", "good.cedar")
    for pack in ("default", "strict", "ci"):
        machine.do("policy", "check", "--pack", pack)
    machine.put("bad.cedar", "\n" + forbid("context.sise > 1"))
    machine.put("scabbard.toml", 'policy = ["bad.cedar"]')
    result = machine.scabbard("policy", "check")
    assert result.returncode == 1 and "bad.cedar:2:" in result.stderr and "size" in result.stderr
    assert machine.scabbard("policy", "check", "missing.cedar").returncode == 2


def test_a_table_of_cases_passes_or_names_the_line_that_fails(machine):
    machine.put("rules.cedar", forbid("context.weekday > 5 && context.size > 1000", "weekend"))
    table = """\ufeff# Cases.\r
[[case]]
request = "POST api.test/a"
labels = ["untrusted"]
expect = "ask"

[[case]]
name = "nothing large at the weekend"
request = "POST api.test/a"
size = "2kB"
time = 2026-01-31T09:00:00Z
expect = "deny"
rule = "weekend"
"""
    machine.put("cases.toml", table)
    assert "2 of 2 cases" in machine.do("policy", "test", "cases.toml", *LISTED, "--policy=rules.cedar")
    failed = machine.scabbard("policy", "test", "cases.toml", *LISTED)
    assert failed.returncode == 1 and failed.stdout.startswith(
        "cases.toml:7: nothing large at the weekend: expected deny"
    )
    for wrong in ("", table.replace('"ask"', '"maybe"'), table.replace("untrusted", "tainted")):
        machine.put("cases.toml", wrong)
        assert machine.scabbard("policy", "test", "cases.toml").returncode == 2


def test_explain_says_what_a_run_would_be_told(machine, web):
    def explain(request, *flags):
        return [(row["decision"], row["rule"]) for row in machine.rows("policy", "explain", request, *flags)]

    assert explain("POST api.test/a", *LISTED) == [
        ("allow", "listed-host"),
        ("ask", "write-after-untrusted"),
        ("ask", "secret-and-untrusted"),
    ]
    assert explain("POST api.test/a", *LISTED, "--label=untrusted", "--grant=POST api.test/*") == [
        ("allow", "listed-host")
    ]
    machine.put("~/.npmrc", "registry=https://registry.test/\n")
    assert explain("GET registry.test/a", "--label=untrusted") == [("allow", "package-registry")]
    machine.run(f"{POST}/a", *LISTED, "--untrusted=task")
    [refusal] = machine.rows("log", "--decision=refused")
    told = machine.do("policy", "explain", "POST", "api.test/a", *LISTED, "--label=untrusted")
    assert refusal["reason"] in told and refusal["remedy"] in told
    assert machine.scabbard("policy", "explain", "api.test").returncode == 2


def test_diff_lists_the_recorded_verdicts_that_would_change(machine, web):
    def changes(*flags):
        result = machine.scabbard("policy", "diff", "--json", *flags)
        rows = [json.loads(line) for line in result.stdout.splitlines()]
        assert result.returncode == bool(rows)
        return [(row["resource"], row["before"], row["after"]) for row in rows]

    machine.run(f"{READ}/a; {READ}/b; {POST}/a; {CURL} https://evil.test/", *LISTED)
    machine.run(f"{READ}/c", "--observe")
    machine.put("rules.cedar", forbid('context.host == "docs.test" && context.count > 0'))
    assert changes() == []
    assert changes("--policy=rules.cedar") == [("GET docs.test/b", "allow", "deny")]
    assert changes("--grant=POST api.test/a", "--allow=docs.test") == [
        ("POST api.test/a", "ask", "allow"),
        ("GET docs.test/c", "ask", "allow"),
    ]


def test_learn_drafts_a_config_that_covers_the_run_and_no_more(machine, web, local):
    script = (
        f'{READ}/a; {POST}/a; {POST}/a; {CURL} localhost:{local.port}; {CURL} -H "x-api-key: $KEY" https://api.test/me'
    )
    machine.env["KEY"] = TOKEN
    machine.ok(script, "--observe", "--allow=git.test", "--forward", local.port, "--secret=KEY@api.test")
    draft = machine.put("~/draft.toml", machine.do("policy", "learn"))
    assert "0 of 5 verdicts" not in machine.scabbard("policy", "diff", "--settings-only", "--config", draft).stderr
    assert machine.ok(script, "--config", draft).split() == ["200"] * 5
    machine.do("policy", "diff", machine.rows("runs")[0]["id"], "--settings-only", "--config", draft)
    more = f"{POST}/b; {POST}/a; {POST}/a; {POST}/a; {CURL} https://git.test/"
    assert machine.run(more, "--config", draft).stdout.split() == ["403", "200", "200", "403", "403"]


def test_trust_shows_and_pins_the_plan_and_the_permits_too(machine, web):
    machine.put(
        "scabbard.toml",
        'plan = "plan.toml"\npolicy = ["rules.cedar"]\nautonomy = 5\nobserve = true\nuntrusted = ["task"]',
    )
    machine.put("plan.toml", 'grant = ["POST api.test/a"]')
    machine.put("rules.cedar", 'permit (principal, action, // hidden\n resource == Host::"evil.test");')
    assert machine.run(f"{POST}/a", *LISTED).stdout == "403\n"
    shown = machine.do("trust")
    for text in ["grants POST api.test/a", "--autonomy 5", "--observe\n", 'resource == Host::"evil.test"']:
        assert text in shown
    assert machine.ok(f"{POST}/a", *LISTED) == "200\n"
    machine.put("plan.toml", 'grant = ["POST api.test/*"]')
    assert machine.run(f"{POST}/a", *LISTED).stdout == "403\n"


def test_neither_streaming_nor_an_override_gets_round_a_rule(machine, web):
    machine.put("own.cedar", forbid('context.size > 1000 || context.method == "DELETE"'))
    script = f"{POST}; echo a | {CURL} -T - https://api.test; {POST} -H x-http-method-override:delete"
    assert machine.run(script, *LISTED, "--policy=own.cedar").stdout.split() == ["200", "403", "403"]


def test_a_checkouts_rule_can_neither_hide_a_refusal_nor_take_another_rules_name(machine, web):
    machine.put("scabbard.toml", 'policy = ["own.cedar"]\n')
    machine.put("own.cedar", "@quiet " + forbid("true"))
    result = machine.run(READ, "--fail-on-refusal")
    assert result.returncode == 123 and "a rule that is not trusted says" in result.stderr
    machine.put("own.cedar", '@ask("routine") ' + forbid("true", "forward"))
    session = machine.session(*LISTED, "--ask=wait")
    session.begin(READ)
    machine.do("approve", machine.asks()[0]["id"], "--run")
    assert session.words() == ["200"] and machine.rows("log", "--action=net.read")[-1]["facts"] == ["listed"]


def test_trust_names_the_users_limits_that_it_lifts(machine):
    machine.put("~/.config/scabbard/scabbard.toml", 'autonomy = 1\nlimits.max_upload = "1kB"\n')
    machine.put("scabbard.toml", 'autonomy = 4\nlimits.max_upload = "2kB"\nlimits.max_procs = 99\n')
    assert machine.scabbard("trust").stdout.splitlines() == [
        "  --max-upload 2000, in place of your 1000",
        "  --autonomy 4, in place of your 1",
    ]


def test_check_finds_what_waits_for_trust_and_tests_that_never_hold(machine):
    machine.put("own.cedar", forbid('context.labels.contains("untrustd")'))
    assert "the label `untrustd`" in machine.do("policy", "check", "own.cedar")
    machine.put("scabbard.toml", 'grant = ["nonsense"]\n')
    assert machine.scabbard("policy", "check").returncode == 1


@pytest.mark.parametrize(
    ("request_", "action"),
    [
        ("GET api.test/a?_method=DELETE", "net.write"),
        ("POST api.test/a.git/git-upload-pack", "net.read"),
        ("POST api.test/graphql", "net.read"),
        ("POST api.test/graphql mutation=addStar", "net.write"),
    ],
)
def test_explain_tells_reads_from_writes_as_a_run_does(machine, request_, action):
    assert machine.rows("policy", "explain", request_)[0]["action"] == action


def test_rules_that_were_checked_before_hold_and_changed_ones_are_checked_anew(machine, web):
    rule = 'forbid (principal, action, resource == Host::"api.test");'
    flags = ["--allow=api.test", "--allow=docs.test", "--policy", machine.put("~/rules.cedar", rule)]
    for _ in range(2):
        assert machine.run(f"{CURL} https://api.test/; {CURL} https://docs.test/", *flags).stdout == "403\n200\n"
        assert list(machine.state.glob("projects/v1/*/checked-rules"))
    machine.put("~/rules.cedar", rule.replace(";", " when { context.absent };"))
    assert [machine.run("true", *flags).returncode for _ in range(2)] == [125, 125]
