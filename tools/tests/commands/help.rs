//! The examples in each command's help, and `completions`.

use tempfile::tempdir;

use super::*;

fn command_names(folder: &Path) -> Vec<String> {
    let help = lastgood(folder, "--help", 0).0;
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = list.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
    names.map(String::from).collect()
}

/// In an empty folder an example stops at its first missing file, which is after its arguments were accepted.
#[test]
fn every_command_has_examples_that_parse() {
    let dir = tempdir().unwrap();
    let (names, manual) = (command_names(dir.path()), include_str!("../../../docs/commands.md"));
    assert!(names.len() >= 19, "{names:?}");
    for name in names {
        assert_has(manual, &[&format!("\n| `{name} ")]);
        let help = lastgood(dir.path(), &format!("{name} --help"), 0).0;
        assert!(name == "completions" || help.contains("--json"), "{name} has no --json");
        let examples: Vec<_> = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1).collect();
        assert!(!examples.is_empty(), "{name} has no example");
        for example in examples {
            let words = shlex::split(example).unwrap();
            let words = words.iter().skip_while(|word| *word != "lastgood").skip(1).take_while(|word| *word != ">");
            let output = command(dir.path(), &name).args(words.clone().skip(1)).output().unwrap();
            assert_eq!(words.clone().next(), Some(&name), "{example}");
            let error = String::from_utf8_lossy(&output.stderr);
            let is_missing = ["does not exist", "No such file"].iter().any(|cause| error.contains(cause));
            assert!(output.status.success() || is_missing, "{example}\n{error}");
        }
    }
}

#[test]
fn bash_completes_commands_options_and_their_values() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("script"), lastgood(dir.path(), "completions bash", 0).0).unwrap();
    let press_tab = r#"source ./script; complete -p lastgood > /dev/null || exit 1
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _lastgood "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in
        [("rep", "replay repair"), ("replay --rec", "--recommended"), ("export --format np", "npy npz")]
    {
        let mut bash = Command::new("bash");
        bash.current_dir(&dir).args(["-c", press_tab, "bash", "lastgood"]).args(typed.split(' '));
        assert_eq!(String::from_utf8_lossy(&bash.output().unwrap().stdout).trim(), offered);
    }
}
