use std::time::{Duration, Instant};

use scabbard_shell::Command;

use crate::disk::read;

/// On half the stack that the supervisor gives, and in a time that only runaway growth exceeds.
fn bounded(line: String) -> Vec<Command> {
    let (start, began): (String, _) = (line.chars().take(60).collect(), Instant::now());
    let thread = std::thread::Builder::new().stack_size(1 << 20).spawn(move || read(&line));
    let commands = thread.ok().and_then(|thread| thread.join().ok());
    assert!(commands.is_some() && began.elapsed() < Duration::from_secs(30), "{start}");
    commands.unwrap_or_default()
}

fn is_past_a_limit(line: String) -> bool {
    matches!(bounded(line).as_slice(), [only] if only.unresolved.is_some_and(|why| why.contains("limit")))
}

#[test]
fn nesting_of_every_kind_is_bounded() {
    for (open, close) in [
        ("( ", " )"),
        ("{ ", "; }"),
        ("echo $(", ")"),
        ("echo \"$(", ")\""),
        ("echo ${x:-", "}"),
        ("echo $((1+", "))"),
        ("cat <(", ")"),
        ("a=(", ")"),
        ("if a; then ", "; fi"),
        ("while a; do ", "; done"),
        ("for a in b; do ", "; done"),
        ("case a in a) ", "\nesac"),
        ("f() { ", "; }"),
        ("a && ! b | { ", "; } > c"),
        ("sudo ", ""),
        ("eval ", ""),
        ("xargs ", ""),
        ("find . -exec ", ""),
    ] {
        for depth in [4, 11, 23, 24] {
            bounded(format!("{}ls{}", open.repeat(depth), close.repeat(depth)));
            bounded(format!("{}ls &&{}", open.repeat(depth), close.repeat(depth)));
        }
        assert!(is_past_a_limit(format!("{}ls{}", open.repeat(2000), close.repeat(2000))), "{open}");
    }
}

#[test]
fn growth_of_every_kind_is_bounded() {
    for line in [
        "ls;".repeat(1001),
        "a".repeat(5 << 20),
        format!("echo {}", "a ".repeat(200_000)),
        format!("a=x; {}", "a=$a$a; ".repeat(60)),
        format!("a=(x); {}", "a=(${a[@]} ${a[@]}); ".repeat(60)),
        format!("echo {}", "{a,b}".repeat(60)),
        format!("find . {}", "! ".repeat(5000)),
        (0..20).map(|n| format!("f{n}() {{ f{m}; f{m}; }}; ", m = n + 1)).collect::<String>() + "f0",
        (0..300).map(|n| format!("a{n}=1; ")).collect(),
    ] {
        assert!(is_past_a_limit(line.clone()), "{:.60}", line);
    }
    for line in [
        format!("echo {}", "{".repeat(100_000)),
        format!("rm -rf {}b", "*a".repeat(2000)),
        format!("rm -rf {}", "../*/".repeat(800)),
        format!("git {}", "-x y ".repeat(20_000)),
        format!("psql -c '{}'", "( ".repeat(100_000)),
        format!("kubectl {}", "-x delete ".repeat(20_000)),
        (0..200).map(|n| format!("a && b{n}=1; cd x{n}; ")).collect(),
        "echo {1..2000000000} {-9223372036854775808..9223372036854775807} 99999999999999999999>a ~99999999999999999999"
            .into(),
    ] {
        bounded(line);
    }
}

#[test]
fn a_large_here_document_passes() {
    let source = "fn main() { if (a[0] < b) { println!(\"it's {}\\n\", x); } } // $HOME\n".repeat(16_000);
    assert!(source.len() > 1 << 20);
    for line in [format!("cat > a.rs <<'EOF'\n{source}EOF"), format!("cat <<EOF | tee a.rs\n{source}EOF")] {
        let commands = bounded(line);
        assert!(commands.iter().all(|it| it.unresolved.is_none()) && commands.iter().any(|it| it.writes.len() == 1));
    }
}
