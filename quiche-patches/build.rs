//! Makes a patched copy of quiche's source, which `src/lib.rs` includes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use build_support::{files_ending, output_of, patched_copy, path_from_cargo};

/// Asks Cargo where it put the source that our build-dependency made it download.
const LOCATOR: &str = r#"
[package]
name = "locator"
version = "0.0.0"
edition = "2021"

[lib]
path = "lib.rs"

[dependencies]
quiche = { version = "=0.30.0", default-features = false }

[workspace]
"#;

fn main() -> io::Result<()> {
    let tree = patched_copy(&locate_quiche()?, &["src", "examples"])?;
    make_includable(&tree.join("src/lib.rs"))?;
    for folder in ["src", "src/h3"] {
        for file in files_ending(&tree.join(folder), ".rs")? {
            // quiche's tests open their certificates relative to its own package.
            let examples = format!("{:?}", tree.join("examples/").display().to_string());
            let source = fs::read_to_string(&file)?;
            fs::write(&file, source.replace("\"examples/", examples.trim_end_matches('"')))?;
        }
    }

    println!("cargo::rustc-check-cfg=cfg(boring_v5)");
    println!("cargo::rustc-cfg=boring_v5");
    Ok(())
}

fn locate_quiche() -> io::Result<PathBuf> {
    let locator = path_from_cargo("OUT_DIR")?.join("locator");
    fs::create_dir_all(&locator)?;
    fs::write(locator.join("Cargo.toml"), LOCATOR)?;
    fs::write(locator.join("lib.rs"), "")?;
    let host = env::var("HOST").map_err(io::Error::other)?;
    let metadata = output_of(
        Command::new(path_from_cargo("CARGO")?)
            .args(["metadata", "--offline", "--format-version=1", "--filter-platform", &host])
            .current_dir(&locator),
    )?;

    let metadata: serde_json::Value = serde_json::from_slice(&metadata)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .filter(|package| package["name"] == "quiche")
        .find_map(|package| Some(Path::new(package["manifest_path"].as_str()?).parent()?.into()))
        .ok_or_else(|| io::Error::other("`cargo metadata` does not list quiche"))
}

/// `include!` accepts no inner attributes or inner doc comments. Blanking them keeps line numbers.
fn make_includable(root: &Path) -> io::Result<()> {
    let source = fs::read_to_string(root)?;
    let is_inner = |line: &str| line.starts_with("//!") || line.starts_with("#![");
    let lines: Vec<_> = source.lines().map(|line| if is_inner(line) { "" } else { line }).collect();
    fs::write(root, lines.join("\n"))
}
