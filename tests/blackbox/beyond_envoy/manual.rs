//! The manual names all that the binary has, and what it shows is accepted.

use std::{
    fs,
    path::{Path, PathBuf},
};

use postern_lab::Lab;
use serde_json::json;

use super::{examples, lab, service_at};

fn page(name: &str) -> String {
    fs::read_to_string(examples().join("../docs").join(name)).unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let root = examples().join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| root.join(name)));
    let markdown = all.filter(|path| path.extension().is_some_and(|it| it == "md"));
    markdown.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    words.filter(|word| {
        word.strip_prefix("--").is_some_and(|it| it.starts_with(char::is_alphabetic))
    })
}

async fn help(lab: &Lab, command: &str) -> String {
    let outcome = lab.program.execute(command.split_whitespace().chain(["--help"])).await;
    assert_eq!(outcome.code, Some(0), "{command}: {}", outcome.stderr);
    outcome.stdout
}

fn anchors(path: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "");
        kept.trim().to_lowercase().replace(' ', "-")
    };
    fs::read_to_string(path).unwrap().lines().filter(|it| it.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = page("../README.md");
    for (path, text) in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("{name})")), "{name}");
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = path.with_file_name(if file.is_empty() { name } else { file });
            assert!(target.exists(), "{name}: {link}");
            assert!(
                anchor.is_empty() || anchors(&target).contains(&anchor.into()),
                "{name}: {link}"
            );
        }
    }
}

#[tokio::test]
async fn every_flag_is_described() {
    let (lab, manual) = (lab().await, String::from_iter(pages().into_iter().map(|it| it.1)));
    let described = Vec::from_iter(flags(&manual).chain(["--help"]));
    for command in ["", "run", "check", "explain", "status", "capture apply"] {
        let help = help(&lab, command).await;
        let missing = Vec::from_iter(flags(&help).filter(|flag| !described.contains(flag)));
        assert_eq!(missing, [""; 0], "postern {command}");
    }
}

#[tokio::test]
async fn every_whole_resource_passes_without_a_warning() {
    let (lab, mut checked) = (lab().await, 0);
    for (path, text) in pages() {
        let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        // The files that an example names are not there.
        for block in blocks.filter(|it| it.contains("\nmetadata:") && !it.contains("{file: ")) {
            if block.lines().any(|line| line.starts_with("type: ")) {
                let file = lab.file("example.yaml", block);
                let outcome =
                    lab.program.execute(["check", "--strict", file.to_str().unwrap()]).await;
                assert_eq!(outcome.code, Some(0), "{}: {}", path.display(), outcome.stdout);
                checked += 1;
            }
        }
    }
    assert!(checked >= 5);
}

#[tokio::test]
async fn every_admin_route_and_every_stat_of_a_gateway_is_described() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let watched = json!({"healthCheck": {"type": "tcp"}, "rateLimit": {"requests": 9}});
    let proxy = lab.run([service_at("api", origin.address, watched)]).await;
    assert_eq!(proxy.get("http://api.test/").await.status, 200);
    assert_eq!(proxy.get("http://other.test/").await.status, 403);

    let (help, admin) = (proxy.admin.get("/help").await, page("admin.md"));
    let help = help.text();
    let routes =
        Vec::from_iter(help.lines().skip(1).filter_map(|it| it.trim().split([' ', ':']).next()));
    assert!(routes.len() > 10);
    for route in routes {
        assert!(['`', '?'].iter().any(|end| admin.contains(&format!("`{route}{end}"))), "{route}");
    }

    let (stats, metrics) = (proxy.stats().await, page("metrics.md") + &page("troubleshooting.md"));
    assert!(stats.len() > 100);
    for name in stats.keys() {
        let own = name.rsplit('.').next().unwrap();
        let general = own.replace(|it: char| it.is_ascii_digit(), "N").replace("NNN", "N");
        let is_named =
            |it| ['`', '.'].iter().any(|start| metrics.contains(&format!("{start}{it}`")));
        assert!(is_named(own) || is_named(&general), "{name}");
    }
}
