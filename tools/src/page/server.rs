//! Serves the page on loopback. All is asked for in the query, so any prefix of the path works.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use dyn_prof_client::{Failure, Result};
use serde_json::json;
use tiny_http::{Header, Method, Request, Response};

use super::actions::{Action, Actions};
use super::document::{Content, document};
use super::guard::{self, Guard};
use super::route::{ALL_STEPS, Route};
use super::site::Site;
use super::views;

const HEADERS: [(&str, &str); 3] = [
    ("Cache-Control", "no-store"),
    // The URL has the token.
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
];
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

pub struct Server {
    http: tiny_http::Server,
    port: u16,
    guard: Guard,
    site: Site,
    actions: Actions,
}

impl Server {
    /// Port 0 is any that is free. `hosts` are the names of proxies in front of it.
    pub fn bind(site: Site, port: u16, hosts: Vec<String>) -> Result<Self> {
        let bound = || -> io::Result<_> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            let port = listener.local_addr()?.port();
            let http =
                tiny_http::Server::from_listener(listener, None).map_err(io::Error::other)?;
            Ok((http, port, Guard { token: guard::secret()?, hosts }))
        };
        let (http, port, guard) = bound().map_err(|error| {
            Failure::bad_input(format!(
                "cannot listen on port {port}: {error}; give another --port"
            ))
        })?;
        Ok(Self { http, port, guard, site, actions: Actions::default() })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.guard.token)
    }

    /// Returns only if it can accept no more.
    pub fn run(&self) -> io::Error {
        thread::scope(|scope| {
            // So that the history is read by the time that the browser asks.
            scope.spawn(|| self.site.part(&Route::Plot(1, ALL_STEPS)));
            loop {
                match self.http.recv() {
                    Ok(request) => self.admit(request, scope),
                    Err(error) => return error,
                }
            }
        })
    }

    fn admit<'a>(&'a self, request: Request, scope: &'a thread::Scope<'a, '_>) {
        let text = request.url().split_once('?').map_or("", |(_, query)| query);
        let query = HashMap::from_iter(form_urlencoded::parse(text.as_bytes()).into_owned());
        let header = |name| {
            request.headers().iter().find(|it| it.field.equiv(name)).map(|it| it.value.as_str())
        };
        let token = query.get("token").map_or("", String::as_str);
        match self.guard.check(token, header("Host").unwrap_or_default(), header("Origin")) {
            Ok(()) => _ = scope.spawn(move || self.answer(request, &query)),
            // A reply waits for the rest of the request, which may never come.
            Err(why) => _ = scope.spawn(move || reply(request, 403, TEXT, why)),
        }
    }

    fn answer(&self, request: Request, query: &HashMap<String, String>) {
        let part = query.get("part").map(String::as_str);
        let (kind, body) = match (request.method(), part.map(|it| it.split_once('/').ok_or(it))) {
            (Method::Get, None) => {
                ("text/html; charset=utf-8", document(&self.site.title(), "", Content::Served))
            }
            (Method::Get, Some(Err("state"))) => return self.tell_state(request),
            (Method::Get, Some(Ok(("trace", which)))) => return self.send_trace(request, which),
            (Method::Post, Some(Ok(("ask", action)))) => return self.act(request, action),
            (Method::Get, _) => match part.and_then(Route::parse) {
                Some(route) => (JSON, self.site.part(&route).map(|it| json!(it).to_string())),
                None => return reply(request, 404, TEXT, "There is no such view."),
            },
            _ => return reply(request, 405, TEXT, "Only the page's buttons may post."),
        };
        match body {
            Ok(body) => reply(request, 200, kind, &body),
            Err(failure) => reply(request, 404, TEXT, &failure.to_string()),
        }
    }

    /// An open page asks this again and again, and only then is the history read anew.
    fn tell_state(&self, request: Request) {
        let job = self.site.job();
        let state = json!({
            "is_live": job.is_live(),
            "text": views::state(&job.status()),
            "version": self.site.version(),
            "actions": self.actions.all(),
        });
        reply(request, 200, JSON, &state.to_string());
        self.site.refresh(&job);
    }

    fn act(&self, request: Request, action: &str) {
        let Ok(action) = action.parse::<Action>() else {
            return reply(request, 404, TEXT, "The page cannot ask for that.");
        };
        let is_ours = self.actions.claim(action);
        reply(request, 202, JSON, "null");
        if is_ours {
            self.actions.run(action, &self.site.job().retake());
        }
    }

    /// `which` is a capture's id, and a place among its traces.
    fn send_trace(&self, request: Request, which: &str) {
        let open = || {
            let (id, index) = which.split_once('/')?;
            let traces = self.site.capture(&id.parse().ok()?).ok()?.traces();
            File::open(&traces.get(index.parse::<usize>().ok()?)?.1).ok()
        };
        match open() {
            Some(file) => send(request, "application/octet-stream", Response::from_file(file)),
            None => reply(request, 404, TEXT, "That trace is not on this host."),
        }
    }
}

fn reply(request: Request, status: u16, kind: &str, body: &str) {
    send(request, kind, Response::from_data(body).with_status_code(status));
}

fn send(request: Request, kind: &str, mut response: Response<impl Read>) {
    let headers = HEADERS.into_iter().chain([("Content-Type", kind)]);
    headers
        .flat_map(|(name, it)| Header::from_bytes(name, it))
        .for_each(|it| response.add_header(it));
    // The browser may have gone.
    let _ = request.respond(response);
}
