//! The viewer's server, as a process on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use lastgood::debugger::Recording;
use lastgood::{Run, TensorView};
use serde_json::{Value as Json, json};

use super::debugging::{broken_run, with_trainer};
use super::{assert_has, command, crashed_and_resumed, lastgood, resumed_run};

struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(folder: &Path, line: &str) -> Self {
        let mut child = command(folder, &format!("{line} --port 0")).stdout(Stdio::piped()).spawn().unwrap();
        let url =
            BufReader::new(child.stdout.take().unwrap()).lines().next().expect("the server did not start").unwrap();
        let port = url.strip_prefix("http://127.0.0.1:").and_then(|rest| rest.strip_suffix('/')).unwrap();
        Server { child, address: format!("127.0.0.1:{port}") }
    }

    /// The status, the head and the body of the answer.
    fn ask(&self, request: &str, headers: &[&str], body: &str) -> (u16, String, String) {
        let own_host = (!headers.iter().any(|it| it.starts_with("Host"))).then(|| format!("Host: {}", self.address));
        let headers: String =
            headers.iter().copied().chain(own_host.as_deref()).map(|it| format!("{it}\r\n")).collect();
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let text = format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(text.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.into(), body.into())
    }

    #[track_caller]
    fn expect(&self, status: u16, request: &str, body: &str) -> Json {
        let (found, _, body) = self.ask(request, &["Content-Type: application/json"], body);
        assert_eq!(found, status, "{request}\n{body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    fn get(&self, route: &str) -> Json {
        self.expect(200, &format!("GET /api/{route}"), "")
    }

    #[track_caller]
    fn refusal(&self, status: u16, route: &str) -> String {
        self.expect(status, &format!("GET /api/{route}"), "")["error"].as_str().unwrap().into()
    }

    #[track_caller]
    fn order(&self, status: u16, mode: &str, mut order: Json) -> Json {
        (order["run"], order["mode"]) = ("run".into(), mode.into());
        self.expect(status, "POST /api/debugger", &order.to_string())
    }

    #[track_caller]
    fn wait_for(&self, route: &str, key: &str, wanted: Json) -> Json {
        let started = Instant::now();
        loop {
            let answer = self.get(route);
            if answer[key] == wanted {
                return answer;
            }
            assert!(started.elapsed() < Duration::from_secs(30), "{key} is not {wanted} in {answer}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Some fields of each object of a list.
fn fields<const N: usize>(list: &Json, keys: [&str; N]) -> Json {
    list.as_array().unwrap().iter().map(|item| Json::from_iter(keys.map(|key| item[key].clone()))).collect()
}

#[test]
fn only_its_own_page_is_answered() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), "ui");
    let (status, head, body) = server.ask("GET /", &["Sec-Fetch-Site: cross-site"], "");
    assert_eq!(status, 200);
    assert_has(&head, &["text/html", "default-src 'self'", "frame-ancestors 'none'", "nosniff"]);
    assert_has(&body, &["app.js"]);
    assert_has(&server.ask("GET /app.js", &[], "").1, &["200 OK", "text/javascript"]);
    assert_has(
        &server.ask("GET /app.js", &[], "").2,
        &["Jason Miller", "Leon Sorokin", "Permission is hereby granted"],
    );

    let status = |headers: &[&str]| server.ask("GET /api/runs", headers, "").0;
    assert_eq!(status(&["Host: localhost:9000", "Origin: http://localhost:9000"]), 200, "as through a tunnel");
    assert_eq!(status(&["Host: [::1]:9000"]), 200);
    for header in [
        "Host: other.test",
        "Host: localhost.other.test",
        "Host: ",
        "Origin: http://other.test",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(status(&[header]), 403, "{header}");
    }
    assert_eq!(server.ask("POST /api/debugger", &["Content-Type: text/plain"], "{}").0, 415);
    server.expect(400, "POST /api/debugger", "{");
    server.expect(405, "DELETE /api/runs", "");
    server.expect(404, "GET /../Cargo.toml", "");

    let port = server.address.rsplit(':').next().unwrap();
    assert_has(&lastgood(folder.path(), &format!("ui --port {port}"), 2).1, &["is in use"]);
    assert_has(&lastgood(folder.path(), "ui nowhere", 2).1, &["cannot open nowhere"]);
}

#[test]
fn the_list_keeps_inside_the_folder_and_survives_damage() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["outside", "runs/damaged", "runs/deep/whole", "runs/linked"] {
        Run::open(at(name)).unwrap().log(1, [("loss", 0.5)]).unwrap();
    }
    fs::write(at("runs/damaged/FORMAT"), "?").unwrap();
    symlink(at("outside"), at("runs/escape")).unwrap();
    fs::remove_file(at("runs/linked/FORMAT")).unwrap();
    symlink(at("outside/FORMAT"), at("runs/linked/FORMAT")).unwrap();

    let server = Server::start(folder.path(), "ui runs");
    let listed = fields(&server.get("runs")["runs"], ["name", "status"]);
    assert_eq!(listed, json!([["damaged", "damaged"], ["deep/whole", "finished"]]));
    assert_has(&server.get("runs")["left_out"].to_string(), &["escape is left out", "linked is left out"]);
    assert_has(&server.refusal(500, "run?run=damaged"), &["is damaged"]);
    for (status, name) in
        [(403, "../outside"), (403, at("outside").to_str().unwrap()), (404, "escape"), (404, "linked")]
    {
        server.refusal(status, &format!("run?run={name}"));
    }

    let curve = "curve?run=deep/whole&name=loss";
    assert_eq!(server.get(curve)["values"], json!([0.5]));
    fs::remove_dir_all(at("runs/deep/whole")).unwrap();
    server.refusal(404, curve);
    Run::open(at("runs/deep/whole")).unwrap().log(1, [("loss", 7.0)]).unwrap();
    assert_eq!(server.get(curve)["values"], json!([7.0]));
}

#[test]
fn a_thinned_curve_keeps_its_spike_and_its_nan() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::open(folder.path().join("run")).unwrap();
    let odd = [(12_345, 1e6), (12_346, f64::NAN), (23_456, -5.0)];
    for step in 1..=50_000 {
        run.log(step, [("loss", odd.iter().find(|it| it.0 == step).map_or(1.0, |it| it.1))]).unwrap();
    }
    run.close().unwrap();
    let server = Server::start(folder.path(), "ui run");
    let curve = server.get("curve?run=.&name=loss&width=2");
    assert_eq!(curve["count"], 50_000);
    assert_eq!(curve["steps"], json!([1, 12_345, 12_346, 23_456, 25_000, 25_001, 50_000]));
    assert_eq!(curve["values"], json!([1.0, 1e6, "NaN", -5.0, 1.0, 1.0, 1.0]));

    let zoomed = server.get("curve?run=.&name=loss&from=12345&to=12346&smoothing=0.5");
    assert_eq!((&zoomed["count"], &zoomed["steps"]), (&json!(2), &json!([12_344, 12_345, 12_346, 12_347])));
    assert_eq!(zoomed["smoothed"], json!([1.0, 500_000.5, "NaN", 250_000.75]));
    assert_eq!(server.get("curve?run=.&name=loss&to=0&smoothing=0.9")["smoothed"], json!([1.0]), "it is debiased");
    for query in ["width=0", "width=99999999", "smoothing=1", "smoothing=NaN", "from=9&to=1", "rank=-1"] {
        server.refusal(400, &format!("curve?run=.&name=loss&{query}"));
    }
    assert_has(&server.refusal(404, "curve?run=.&name=gain"), &["choose from: loss"]);
}

#[test]
fn a_live_run_is_followed_through_a_resume() {
    let folder = tempfile::tempdir().unwrap();
    let (run, server) = (resumed_run(&folder.path().join("run")), Server::start(folder.path(), "ui"));
    let (curve, map) = ("curve?run=run&name=loss&abandoned=1", "map?run=run&stat=max");
    let first = server.wait_for(curve, "values", json!([1.0, 2.0, 0.25]));
    assert_eq!(first["abandoned"], json!([{ "steps": [2, 3, 4], "values": [2.0, 3.0, 4.0], "attempt": 1 }]));
    let marks = fields(&server.get("marks?run=run")["marks"], ["kind", "step"]);
    assert_eq!(marks, json!([["checkpoint", 1], ["checkpoint", 2], ["resume", 2]]));

    let train = |step: u64, value: f64| {
        run.record(step, [Recording::new("out", TensorView::vector(&[value]))]).unwrap();
        run.log(step, [("loss", value)]).and_then(|()| run.flush()).unwrap();
    };
    train(4, 8.0);
    server.wait_for(map, "values", json!([[8.0]]));
    train(5, 9.0);
    server.wait_for(map, "values", json!([[8.0, 9.0]]));
    server.wait_for(curve, "values", json!([1.0, 2.0, 0.25, 8.0, 9.0]));
    run.resume(1).unwrap();
    train(6, 3.0);
    server.wait_for(map, "values", json!([[3.0]]));
    server.wait_for(curve, "values", json!([1.0, 3.0]));
    assert_eq!(fields(&server.get("run?run=run")["scalars"], ["name", "step", "value"]), json!([["loss", 6, 3.0]]));
    run.abort().unwrap();
    assert_eq!(fields(&server.get("marks?run=run")["marks"], ["kind"]), json!([["checkpoint"], ["resume"], ["crash"]]));
}

#[test]
fn a_crash_stays_marked_after_the_resume() {
    let folder = tempfile::tempdir().unwrap();
    crashed_and_resumed(&folder.path().join("run"));
    let mut marks = Server::start(folder.path(), "ui").get("marks?run=run")["marks"].take();
    marks.as_array_mut().unwrap().retain(|mark| mark["kind"] == "crash");
    assert_eq!(fields(&marks, ["step", "attempt"]), json!([[3, 2]]));
}

/// The time of the last change to each file and folder.
fn changes(path: &Path) -> Vec<(PathBuf, SystemTime)> {
    let inner = fs::read_dir(path).into_iter().flatten().flat_map(|entry| changes(&entry.unwrap().path()));
    inner.chain([(path.into(), path.metadata().unwrap().modified().unwrap())]).collect()
}

#[test]
fn no_route_writes_to_a_run_without_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    broken_run(&folder.path().join("run")).close().unwrap();
    let (before, server) = (changes(folder.path()), Server::start(folder.path(), "ui"));
    for route in ["runs", "run", "marks", "graph", "map", "tensor", "replay", "debugger"] {
        server.get(&format!("{route}?run=run&name=head&mode=live"));
    }
    for command in ["watch", "run", "unwatch", "terminate"] {
        let order = json!({ "command": command, "watchpoint": "tensor_overflow" });
        server.order(200, "replay", order.clone());
        server.order(403, "live", order);
    }
    assert_eq!(changes(folder.path()), before);
}

#[test]
fn a_nan_leads_to_its_tensor_and_to_a_fork() {
    let folder = tempfile::tempdir().unwrap();
    broken_run(&folder.path().join("run")).close().unwrap();
    let server = Server::start(folder.path(), "ui");
    assert_eq!(
        fields(&server.get("graph?run=run")["nodes"], ["name", "recorded"]),
        json!([["scaled", true], ["head", true]])
    );
    let map = server.get("map?run=run&stat=max&columns=3");
    assert_eq!(map["values"], json!([[2.0, 2.0, 2.0], [2.0, 4.0, 5.0]]));
    assert_eq!(map["bad"], json!([[0, 0, 2], [1, 1, 4], [1, 2, 5]]));
    assert_eq!(map["first_bad"], json!({ "step": 4, "name": "head", "slot": 0, "rank": 0 }));
    assert_eq!(server.get("map?run=run&stat=min&filter=HEAD&from=3&to=4")["values"], json!([[0.5, 4.0]]));
    assert_eq!(fields(&server.get("marks?run=run")["marks"], ["kind", "step", "name"])[4], json!(["hit", 4, "head"]));

    let tensor = server.get("tensor?run=run&name=head&step=4&slice=[:]");
    assert_eq!((&tensor["slice"]["values"], &tensor["previous"]["step"]), (&json!([4.0, "NaN"]), &json!(3)));
    let tensor = server.get("tensor?run=run&name=head&step=1&compare=1");
    assert!(tensor["histogram"].is_array());
    assert_has(tensor["values_error"].as_str().unwrap(), &["no earlier step"]);

    let replay = server.get("replay?run=run");
    assert_eq!(fields(&replay["hits"], ["name", "step", "last_good"]), json!([["scaled", 2, 1], ["head", 4, 3]]));
    lastgood(folder.path(), &shlex::split(replay["fork_command"].as_str().unwrap()).unwrap()[1..].join(" "), 0);
    assert_eq!(fields(&json!([server.get("run?run=run-from-3")["parent"]]), ["name", "step"]), json!([["run", 3]]));

    server.order(200, "replay", json!({ "command": "watch", "watchpoint": "tensor_overflow@head" }));
    server.order(200, "replay", json!({ "command": "run" }));
    assert_eq!(fields(&server.get("debugger?run=run")["hits"], ["name", "step"]), json!([["head", 4]]));
    server.order(200, "replay", json!({ "command": "terminate" }));
    server.order(200, "replay", json!({ "command": "reset" }));
    assert_eq!(server.order(200, "replay", json!({ "command": "run" }))["step"], 4);
}

#[test]
fn a_trainer_is_steered_only_with_the_flag_and_is_left_running() {
    with_trainer(|folder, assert_running| {
        let (server, live) = (Server::start(folder, "ui"), "debugger?run=run&mode=live");
        assert_eq!(server.wait_for(live, "state", "running".into())["can_control"], false);
        assert_has(&server.order(403, "live", json!({ "command": "pause" })).to_string(), &["--allow-control"]);
        assert_running();

        for signal in ["kill -INT $0", "kill -TERM $0"] {
            let mut server = Server::start(folder, "ui --allow-control");
            server.order(200, "live", json!({ "command": "pause" }));
            let paused = server.wait_for(live, "state", "waiting".into())["step"].as_u64().unwrap();
            server.order(200, "live", json!({ "command": "step", "steps": 2 }));
            assert_eq!(server.wait_for(live, "state", "waiting".into())["step"], paused + 2);
            assert!(
                Command::new("sh").args(["-c", signal, &server.child.id().to_string()]).status().unwrap().success()
            );
            assert!(server.child.wait().unwrap().success());
            assert_running();
        }
    });
}
