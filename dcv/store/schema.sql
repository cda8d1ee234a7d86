-- The tables of the run store. docs/reference/store-format.md explains them.

CREATE TABLE documents (
    sha256 TEXT PRIMARY KEY,
    json TEXT NOT NULL
);

CREATE TABLE blobs (
    document TEXT NOT NULL REFERENCES documents ON DELETE CASCADE,
    position INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (document, position)
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT,
    started TEXT NOT NULL,
    finished TEXT,
    n_samples INTEGER NOT NULL,
    n_splits INTEGER NOT NULL,
    pilot_of INTEGER,
    target TEXT,
    setup TEXT NOT NULL,
    samples TEXT,
    splits TEXT
);

CREATE TABLE models (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (run, position)
);

CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT,
    splits TEXT NOT NULL,
    answers TEXT NOT NULL,
    document TEXT NOT NULL
);

CREATE INDEX outcomes_by_key ON outcomes (key);

CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    model INTEGER NOT NULL,
    outcome INTEGER NOT NULL REFERENCES outcomes,
    n_done INTEGER NOT NULL,
    n_failed INTEGER NOT NULL,
    revision TEXT
);

CREATE INDEX entries_by_run ON entries (run);

CREATE INDEX entries_by_outcome ON entries (outcome);

CREATE TABLE draws (
    key TEXT PRIMARY KEY,
    target TEXT NOT NULL,
    document TEXT NOT NULL
);
