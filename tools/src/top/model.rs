//! What the view knows, and what a key does to that.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::JobStatus;
use dyn_prof_protocol::watchpoint::Hit;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// A job at one moment.
#[derive(Debug, Default)]
pub struct Look {
    pub job: JobStatus,
    /// For the ranks on this host, oldest first.
    pub step_times: HashMap<Token, Vec<Duration>>,
    /// Newest first.
    pub captures: Vec<RecentCapture>,
    /// Newest first.
    pub hits: Vec<Hit>,
}

/// What a capture's receipts say so far.
#[derive(Debug, Clone)]
pub struct RecentCapture {
    pub id: Id,
    pub outcomes: BTreeMap<Outcome, Vec<u32>>,
    pub steps: Option<(u64, u64)>,
    /// The reason for the worst outcome.
    pub reason: Option<String>,
}

impl RecentCapture {
    pub fn new(id: Id, receipts: &[Receipt]) -> Self {
        let mut outcomes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for receipt in receipts {
            outcomes.entry(receipt.outcome).or_default().push(receipt.rank);
        }
        let first = receipts.iter().filter_map(|it| it.first_step).min();
        let last = receipts.iter().filter_map(|it| it.last_step).max();
        let worst = receipts.iter().max_by_key(|it| it.outcome);
        Self {
            id,
            outcomes,
            steps: first.zip(last),
            reason: worst.and_then(|it| it.reason.clone()),
        }
    }
}

pub enum News {
    Look(Box<Look>),
    Key(KeyEvent),
    /// What came of a wish.
    Notice(String),
}

/// What the user wants of the world outside the view.
#[derive(Debug, PartialEq)]
pub enum Wish {
    Profile,
    Quit,
}

#[derive(Debug, Default)]
pub struct Model {
    pub look: Look,
    pub notice: String,
    /// The first rank in sight, by position.
    pub scroll: usize,
    /// How many ranks were in sight at the last drawing.
    page: usize,
}

impl Model {
    pub fn new(look: Look) -> Self {
        Self { look, ..Self::default() }
    }

    pub fn take(&mut self, news: News) -> Option<Wish> {
        match news {
            News::Look(look) => self.look = *look,
            News::Notice(notice) => self.notice = notice,
            News::Key(key) => return self.press(key),
        }
        None
    }

    /// Keeps the scroll within the ranks, of which there is room for `page`.
    pub fn fit(&mut self, page: usize) {
        self.page = page;
        self.scroll = self.scroll.min(self.look.job.ranks.len().saturating_sub(page));
    }

    fn press(&mut self, key: KeyEvent) -> Option<Wish> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Wish::Quit);
        }
        self.notice.clear();
        self.scroll = match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Some(Wish::Quit),
            KeyCode::Char('p') => return Some(Wish::Profile),
            KeyCode::Up | KeyCode::Char('k') => self.scroll.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll + 1,
            KeyCode::PageUp => self.scroll.saturating_sub(self.page),
            KeyCode::PageDown => self.scroll + self.page,
            KeyCode::Home => 0,
            KeyCode::End => self.look.job.ranks.len(),
            _ => self.scroll,
        };
        self.fit(self.page);
        None
    }
}
