//! The crate's public items, with their signatures and their auto traits, and its features.

use crate::support::*;

#[test]
fn every_item_keeps_its_signature() {
    let mut cargo = command(env!("CARGO"), &["rustdoc", "--locked", "--lib", "--features=mlir22,loom"]);
    stdout(cargo.current_dir(ROOT).env("RUSTDOC", format!("{ROOT}/tests/released/rustdoc-json")));
    let api = public_api::Builder::from_rustdoc_json(format!("{SCRATCH}/../doc/jitsan.json"));
    let api = api.omit_blanket_impls(true).include_function_parameter_names(false).build().unwrap();
    assert_still_has("rust.txt", api.items().map(|item| without_private_modules(&item.to_string())));
}

/// Drops the paths of std's types, which a new Rust may move, and of our own private traits.
fn without_private_modules(item: &str) -> String {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
    let shorten = |piece: &str| {
        let is_elsewhere = ["core::", "alloc::", "std::", "jitsan::sync::"].iter().any(|it| piece.starts_with(it));
        piece.rsplit("::").next().filter(|_| is_elsewhere || piece.contains("::sealed::")).unwrap_or(piece).to_owned()
    };
    item.split_inclusive(|letter| !is_in_path(letter)).map(shorten).collect()
}

#[test]
fn every_feature_remains() {
    let metadata = stdout(command(env!("CARGO"), &["metadata", "--no-deps", "--format-version=1"]).current_dir(ROOT));
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "jitsan").unwrap();
    assert_still_has("features.txt", package["features"].as_object().unwrap().keys().cloned());
}
