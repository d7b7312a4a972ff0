//! Makes a patched copy of h2's source, which `src/lib.rs` includes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use build_support::{output_of, patched_copy, path_from_cargo};

/// Asks Cargo where it put the source that our dependency made it download.
const LOCATOR: &str = r#"
[package]
name = "locator"
version = "0.0.0"
edition = "2021"

[lib]
path = "lib.rs"

[dependencies]
h2 = "=0.4.21"

[workspace]
"#;

fn main() -> io::Result<()> {
    let tree = patched_copy(&locate_h2()?, &["src"])?;
    make_includable(&tree.join("src/lib.rs"))
}

fn locate_h2() -> io::Result<PathBuf> {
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
        .filter(|package| package["name"] == "h2")
        .find_map(|package| Some(Path::new(package["manifest_path"].as_str()?).parent()?.into()))
        .ok_or_else(|| io::Error::other("`cargo metadata` does not list h2"))
}

/// `include!` accepts no inner attributes or inner doc comments. They all come before the first item.
fn make_includable(root: &Path) -> io::Result<()> {
    let source = fs::read_to_string(root)?;
    fs::write(root, &source[source.find("macro_rules!").unwrap_or(0)..])
}
