//! Any bytes as a log, and any events as the two logs of a connection.

mod dialects;
mod script;

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use fuzz_harness::{Input, parser, reached, scratch};
use serde_json::Value;

use crate::{Analysis, analyse, compare, export};

// An input's first byte may ask for one of these slow checks.
const REPORT: u8 = 1;
const EXPORT: u8 = 2;
const GZIP: u8 = 3;

parser!(qlog_bytes {
    seeds: || with_every_check(dialects::seeds()),
    check: check_bytes,
    marks: ["first byte", "problem", "report", "export"],
    cases: 200,
});

parser!(qlog_events {
    seeds: || with_every_check(script::seeds()),
    check: check_events,
    marks: ["first byte", "both sides", "report", "export"],
    cases: 200,
});

fn with_every_check(seeds: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let each =
        |seed: &Vec<u8>| [0, REPORT, EXPORT, GZIP].map(|extra| [&[extra], &seed[..]].concat());
    seeds.iter().flat_map(each).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn saved(logs: &[impl AsRef<[u8]>]) -> Vec<PathBuf> {
    let folder = scratch();
    let paths: Vec<_> = (0..logs.len()).map(|index| folder.join(index.to_string())).collect();
    paths.iter().zip(logs).for_each(|(path, log)| fs::write(path, log).unwrap());
    paths
}

fn check_bytes(input: &[u8]) {
    let mut input = Input(input);
    let (extra, log) = (input.byte(), input.rest());
    let (analysis, _) = check_logs(&[log], extra);
    if extra == GZIP && matches!(log.first(), Some(b'{' | 0x1e)) {
        let json = |analysis: &Analysis| serde_json::to_string(analysis).unwrap();
        assert_eq!(json(&analyse(saved(&[gzip(log)]))), json(&analysis));
    }
}

fn check_events(input: &[u8]) {
    let mut input = Input(input);
    let extra = input.byte();
    let (analysis, exported) = check_logs(&script::logs(input), extra);
    if let Some(exported) = exported {
        let first_bytes = |analysis: &Analysis| -> Vec<_> {
            analysis.connections.iter().filter_map(|connection| connection.ttfb_ms).collect()
        };
        assert_eq!(first_bytes(&analyse(saved(&[exported]))), first_bytes(&analysis));
    }
}

/// Gives the analysis, and the export if that was asked for.
fn check_logs(logs: &[impl AsRef<[u8]>], extra: u8) -> (Analysis, Option<Vec<u8>>) {
    let paths = saved(logs);
    let analysis = analyse(&paths);
    if !analysis.problems.is_empty() {
        reached("problem");
    }
    for one in &analysis.connections {
        for (total, shares) in [(one.ttfb_ms, &one.causes), (one.ttlb_ms, &one.last_byte_causes)] {
            let (total, sum) =
                (total.unwrap_or(0.0), shares.iter().map(|share| share.ms).sum::<f64>());
            assert!((sum - total).abs() <= 1e-6 + 1e-12 * total, "{total} is not {shares:?}");
            assert!(shares.iter().all(|share| share.ms > 0.0), "{shares:?}");
        }
        if one.ttfb_ms.is_some() {
            reached("first byte");
        }
        if one.client_log.is_some() && one.server_log.is_some() {
            reached("both sides");
        }
    }
    if extra == REPORT {
        check_report(&analysis);
    }
    let exported = (extra == EXPORT).then(|| {
        reached("export");
        let mut json = Vec::new();
        let count = export(&paths, &mut json).unwrap().traces;
        let document: Value = serde_json::from_slice(&json).unwrap();
        assert_eq!(document["traces"].as_array().unwrap().len(), count);
        json
    });
    (analysis, exported)
}

/// No logged string becomes markup or a terminal's command.
fn check_report(analysis: &Analysis) {
    reached("report");
    let (mut page, mut table) = (Vec::new(), Vec::new());
    analysis.write_report(&mut page).unwrap();
    analysis.write_csv(&mut table).unwrap();
    let page = String::from_utf8(page).unwrap();
    assert!(!page.contains("<script") && !page.contains('\x1b') && !table.contains(&0x1b));
    let rows = csv::Reader::from_reader(&table[..]).into_records().map(Result::unwrap);
    assert_eq!(rows.count(), analysis.connections.len());
    assert!(!compare(analysis, analysis).all.has_more_failures());
}
