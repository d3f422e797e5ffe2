//! The terminal, for as long as the view has it.

use std::io::{self, Stdout};
use std::panic;
use std::sync::mpsc::Sender;
use std::time::Duration;

use dyn_prof_os::host;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::{Frame, Terminal};

use super::model::Update;

/// Gives the terminal back when it is dropped.
pub struct Screen(Terminal<CrosstermBackend<Stdout>>);

impl Screen {
    /// Takes the terminal, and sends its keys to `updates`.
    pub fn open(updates: Sender<Update>) -> io::Result<Self> {
        let screen = Self(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        // A panic's message would vanish with the alternate screen.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen)?;
        host::spawn("dyn-prof-keys", move || drop(send_keys(&updates)))?;
        Ok(screen)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        if !is_taken() {
            return Err(io::Error::other("it was given back after the bug above"));
        }
        self.0.draw(render).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn is_taken() -> bool {
    terminal::is_raw_mode_enabled().unwrap_or(false)
}

/// If this fails the terminal has gone, and with it anyone to tell.
fn restore() {
    if is_taken() {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    }
}

fn send_keys(updates: &Sender<Update>) -> io::Result<()> {
    while is_taken() {
        if event::poll(Duration::from_millis(100))?
            && let Event::Key(key) = event::read()?
        {
            let _ = updates.send(Update::Key(key));
        }
    }
    Ok(())
}
