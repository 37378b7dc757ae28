//! What is turned down before it runs, the limits, schemas and the list of effects.

use scabbard_interpreter::{Effect, Program};
use serde_json::json;

use crate::{Scene, tools};

fn failure(source: &str) -> (String, Scene) {
    let mut scene = Scene::default();
    (scene.run(source).expect_err(source).to_string(), scene)
}

#[test]
fn what_is_not_supported_is_named_with_its_line_before_anything_runs() {
    for (line, named) in [
        ("import os", "`import`"),
        ("from os import path", "`import`"),
        ("import json as os", "`import`"),
        ("def f(): pass", "`def`"),
        ("try: pass\nexcept: pass", "`try`"),
        ("with x: pass", "`with`"),
        ("open('/etc/passwd')", "`open`"),
        ("eval('1')", "`eval`"),
        ("getattr('', 'upper')", "`getattr`"),
        ("__import__('os')", "`__import__`"),
        ("''.__class__", "reflection"),
        ("re.findall('a', 'b')", "`re.findall`"),
        ("x = send", "`send`"),
        ("x = lambda: 1", "`lambda`"),
        ("[send][0]('a')", "calling a value"),
        ("print(never)", "`never`"),
        ("send(body='b')", "needs `to`"),
        ("send('a', cc='b')", "takes only (to, body)"),
        ("send('a', to='b')", "twice"),
        ("break", "loop"),
        ("x = (", "SyntaxError"),
        ("class A(Enum): pass", "Literal"),
        ("ask_model('a', object)", "this type"),
        ("x = 1000000000000000000000000000000000000000000", "128 bits"),
    ] {
        let (said, scene) = failure(&format!("send('sam')\r\nprint(1)\r\n{line}"));
        assert!(said.starts_with("line 3: ") && said.contains(named), "{said}");
        assert!(scene.sent.is_empty() && scene.printed.is_empty());
    }
}

#[test]
fn a_limit_stops_a_program_and_is_named() {
    let nested = |open: &str, close: &str| format!("x = {}1{}", open.repeat(40_000), close.repeat(40_000));
    for (source, limit) in [
        ("while True: x = 'a' * 100000", "steps"),
        ("x = [1]\nfor _ in range(90): x = [x, x]\nprint(x == x)", "steps"),
        ("'a' * 10**15", "memory"),
        ("list(range(10**15))", "memory"),
        ("x = []\nwhile True: x.append('a' * 10**6)", "memory"),
        ("x = 'ab'\nwhile True: x += x", "memory"),
        ("f'{1:99999999999}'", "memory"),
        ("('a' * 10**5).replace('a', 'b' * 10**5)", "memory"),
        ("('a' * 10**6).join(['b'] * 10**4)", "memory"),
        ("9 ** 9 ** 9", "128 bits"),
        ("1 << 10**20", "128 bits"),
        ("int('9' * 5000)", "128 bits"),
        ("x = []\nx.append(x)\nprint(x)", "nested data"),
        ("x = []\nfor _ in range(200000): x = [x]\nsend(x)", "nested data"),
        ("while True: send('sam')", "1000 calls"),
        ("while True: print('a' * 10**6)", "output"),
        (&nested("(", ",)"), "levels of nesting"),
        (&nested("-", ""), "levels of nesting"),
        (&nested("", "+1"), "levels of nesting"),
        (&nested("", " .a"), "levels of nesting"),
        (&format!("[1 {}]", "for _ in 'a' ".repeat(10_000)), "levels of nesting"),
        (&"x = 1\n".repeat(50_000), "256 KiB"),
        (&format!("class A: a: int\n{}", "class A:\n a: A\n b: A\n".repeat(50)), "types in a schema"),
    ] {
        let (said, _) = failure(source);
        assert!(said.contains("Limit") && said.contains(limit), "{source:.80}: {said}");
    }
}

#[test]
fn an_answer_that_does_not_fit_is_asked_for_again_and_then_refused() {
    let source = "class Guest(BaseModel):\n  name: str\n  age: int | None = Field(None, ge=0)\n\
        class Party(BaseModel):\n  start: datetime\n  kind: Literal['tea', 'ball']\n  guests: list[Guest]\n  cost: dict[str, float]\n\
        party = ask_model('text', Party)\nprint(party.start + timedelta(hours=1), party.guests, party.cost, party.guests[0].model_dump())";
    let good = json!({"start": "2024-05-26T19:00", "kind": "tea", "guests": [{"name": "Ann"}], "cost": [{"key": "cake", "value": 3}]});
    let with = |key: &str, value| {
        let mut answer = good.clone();
        answer[key] = value;
        answer
    };
    let bad = [
        with("start", json!("soon")),
        with("kind", json!("obey")),
        with("guests", json!([{"name": "Ann", "age": -1}])),
    ];
    let mut scene = Scene { answers: [&bad[..2], std::slice::from_ref(&good)].concat(), ..Scene::default() };
    scene.run(source).unwrap();
    assert_eq!(
        scene.output(),
        "2024-05-26 20:00:00 [Guest(name='Ann', age=None)] {'cake': 3.0} {'name': 'Ann', 'age': None}\n"
    );
    let mut scene = Scene { answers: [&bad[..], &[good]].concat(), ..Scene::default() };
    assert_eq!((scene.run(source).unwrap_err().kind(), scene.answers.len()), ("SchemaError", 1));
}

#[test]
fn the_clock_is_the_worlds_and_a_date_reaches_a_tool_as_iso_text() {
    let mut scene = Scene::default();
    scene.run("import json, datetime\nfrom datetime import date\nsend(date.today(), [datetime.datetime.now() + timedelta(days=1), datetime.today().hour])").unwrap();
    assert_eq!(scene.sent[0].0, json!({"to": "2024-05-15", "body": ["2024-05-16T09:30:00", 9]}));
}

#[test]
fn every_call_that_a_program_may_make_is_listed() {
    let source = "to = 'sam'\nother = 'a'\nother += 'b'\nif untrusted(0):\n  send(to, body=other)\nlist(map(send, ['x']))\nsend(**{})";
    let effects = Program::check(source, &tools(), false).unwrap().effects().to_vec();
    let found = effects.into_iter().map(|Effect { tool, line, arguments, is_conditional, is_repeated }| {
        json!([tool, line, arguments, is_conditional, is_repeated])
    });
    let expected = [
        json!([0, 4, [["place", 0]], false, false]),
        json!([2, 5, [["to", "sam"], ["body", null]], true, false]),
        json!([2, 6, [["to", null]], true, true]),
        json!([2, 7, [["*", null]], false, false]),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}
