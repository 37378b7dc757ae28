use std::path::{Path, PathBuf};

use scabbard_shell::Command;

use crate::disk::{WORKSPACE, asks, has, read};

fn words(line: &str) -> Vec<String> {
    read(line).into_iter().map(|command| [vec![command.program], command.arguments].concat().join("|")).collect()
}

fn last(line: &str) -> Command {
    read(line).pop().unwrap_or_default()
}

fn paths(names: &str) -> Vec<PathBuf> {
    names.split_whitespace().map(|name| Path::new(WORKSPACE).join(name)).collect()
}

#[test]
fn known_parts_are_expanded_and_the_rest_stays_as_written() {
    assert_eq!(
        words(r#"a='x y'; /bin/ls $a "$a" {1,2}z ~/d *.rs "$X/b" ''"#),
        ["ls|x|y|x y|1z|2z|/home/ada/d|*.rs|$X/b|"]
    );
    assert_eq!(words("echo $(make x) ${Y:-z} f{08..10}"), ["make|x", "echo|$(make x)|${Y:-z}|f08|f09|f10"]);
    assert_eq!(words("git commit -m \"$(cat <<'EOF'\nIt's (a) `b`\nEOF\n)\""), ["cat", "git|commit|-m|It's (a) `b`"]);
    assert_eq!(words("for x in a b; do ls; wc $x; done"), ["ls", "wc|a", "wc|b"]);
}

#[test]
fn only_a_line_that_does_nothing_gives_no_command() {
    assert_eq!(read(" \n# note\n"), []);
    assert_eq!(words("a=1"), [""]);
    assert_eq!((last("> out").program, last("> out").writes), (String::new(), paths("out")));
}

#[test]
fn a_wrapper_is_a_command_and_the_danger_is_the_inner_one_s() {
    let commands = read("sudo env A=1 sh -c 'git push -f'");
    let seen: Vec<_> = commands.iter().map(|command| (&*command.program, command.dangers.len())).collect();
    assert_eq!(seen, [("sudo", 0), ("env", 0), ("sh", 0), ("git", 1)]);
}

#[test]
fn the_folder_follows_cd() {
    let folders = |line| read(line).into_iter().filter(|it| it.program == "ls").map(|it| it.folder).collect::<Vec<_>>();
    let at = |name| Some(Path::new(WORKSPACE).join(name));
    assert_eq!(folders("cd src; ls; (cd ../build; ls); ls"), [at("src"), at("build"), at("src")]);
    assert_eq!(folders("cd missing; ls"), [at("missing"), at("")]);
    assert_eq!(folders("cd README.md; ls"), [at("README.md"), at("")]);
    assert_eq!(folders("cd $X && ls; ssh host ls"), [None, None]);
    assert_eq!(folders("cd $(mktemp -d); ls"), [None]);
}

#[test]
fn links_are_followed_as_the_program_would() {
    for line in ["rm -rf /tmp/to-site/", "rm -rf /tmp/to-site/.git", "rm -rf /tmp/to-src/../.git"] {
        assert!(has(line, "remove-repository"), "{line}");
    }
    assert!(has("cd /tmp/to-site && git reset --hard", "discard-work"));
    assert!(!asks("rm -rf /tmp/to-site"));
}

#[test]
fn a_command_is_whole_only_if_its_words_say_it_all() {
    for line in ["git push -f", "psql -c 'drop table a'", "d=.git; rm -rf $d"] {
        assert!(last(line).is_whole, "{line}");
    }
    for line in
        ["git push -f $R", "echo 'drop table a' | psql", "curl a | sh", "ssh h git reset --hard", "ls > /dev/sda"]
    {
        assert!(!last(line).is_whole, "{line}");
    }
}

#[test]
fn written_files_are_named() {
    for (line, written) in [
        ("make > a 2>> b 2>&1 >/dev/null", "a b"),
        ("tee -a a b", "a b"),
        ("sed -i s/a/b/ src/*.rs", "src/lib.rs src/main.rs"),
        ("sed s/a/b/ README.md", ""),
        ("cp README.md build", "build/README.md"),
        ("mv README.md a", "a README.md"),
        ("dd if=a of=~/b", "/home/ada/b"),
        ("cd src && touch ../a \"$X\"", "a"),
        ("curl -o a example.com", "a"),
        ("docker exec web touch /a", ""),
    ] {
        assert_eq!(last(line).writes, paths(written), "{line}");
    }
}

#[test]
fn read_files_are_named() {
    for (line, read) in [
        ("cat README.md missing", "README.md"),
        ("wc < a", "a"),
        ("source a", "a"),
        ("grep x src/*.rs", "src/lib.rs src/main.rs"),
        ("curl -d @README.md -F f=@/etc/passwd example.com", "README.md /etc/passwd"),
        ("tool --key=$HOME/.ssh/key", "/home/ada/.ssh/key"),
        ("ls README.md", ""),
        ("ssh host cat /etc/passwd", ""),
    ] {
        assert_eq!(last(line).reads, paths(read), "{line}");
    }
}

#[test]
fn requests_are_named() {
    for (line, expected) in [
        ("curl -sH 'A: b' https://a.example/x", "GET https://a.example/x false"),
        ("curl -d x a.example", "POST http://a.example true"),
        ("curl -XDELETE --url https://a.example", "DELETE https://a.example false"),
        ("curl -T README.md https://a.example", "PUT https://a.example true"),
        ("wget --post-data=x https://a.example", "POST https://a.example true"),
        ("http :3000/x a=b", "POST http://localhost:3000/x true"),
        ("xh head a.example q==1", "HEAD http://a.example false"),
        ("curl $URL", ""),
    ] {
        let seen: String =
            last(line).requests.iter().map(|it| format!("{} {} {}", it.method, it.url, it.has_body)).collect();
        assert_eq!(seen, expected, "{line}");
    }
}

#[test]
fn fetching_is_told_from_local_work() {
    for line in ["curl $URL", "git -C src pull", "gh issue view 1", "ssh host ls", "python -m pip install a"] {
        assert!(read(line).iter().any(|command| command.fetches), "{line}");
    }
    assert!(!read("git status; npm test; rsync a b").iter().any(|command| command.fetches));
}

#[test]
fn a_command_in_text_that_bash_expands_again_is_found() {
    for line in [
        "a['$(rm -rf .git)']=1",
        "a=(['`rm -rf .git`']=1)",
        "a=b; echo ${a:'$(rm -rf .git)'}",
        "[[ 'a[b[0] + $(rm -rf .git)]' -eq 1 ]]",
        "let 'a[$(rm -rf .git)]'",
        "declare 'a[$(rm -rf .git)]=1'",
        "printf -v 'a[$(rm -rf .git)]' x",
        "a='b[$(rm -rf .git)]'; echo $((a))",
        "a='$(rm -rf .git)'; echo ${a@P}",
        "a='b[$('; rm -rf .git",
    ] {
        assert!(has(line, "remove-repository"), "{line}");
    }
    for line in ["echo 'a[$(rm -rf .git)]'", "a='see [`rm -rf .git`](b)'", "a='b[0] $(rm -rf .git)'; echo ${a:1}"] {
        assert!(!asks(line), "{line}");
    }
}

#[test]
fn a_word_ends_where_bash_ends_it() {
    assert!(has("echo $[a[0] # $(rm -rf .git) ]", "remove-repository"));
    assert!(has("cat <<-'\tF'\n\tF\nrm -rf .git", "remove-repository"));
    assert!(has(r"$'rm\c@x' -rf .git", "remove-repository"));
}

#[test]
fn a_substitution_before_the_sign_of_an_assignment_is_found() {
    for line in ["a`rm -rf .git`]=", "a[$(rm -rf .git)]=1", "a[$(rm -rf .git)]+=1"] {
        assert!(has(line, "remove-repository"), "{line}");
    }
}
