-- Tables derived from the table `labels`. Every start of the monitor runs this file.

-- The headlines, by `labels.seq`. With secure-delete, a deleted row leaves no token in the index.
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5 (
    title, traffic,
    tokenize = "unicode61 remove_diacritics 0 categories 'L* N* M*'", columnsize = 0
);
INSERT INTO search (search, rank) VALUES ('secure-delete', 1);

-- The rules that records have named. `facet` is '' for the first facet.
CREATE TABLE IF NOT EXISTS applied_rules (
    facet TEXT NOT NULL,
    rule TEXT NOT NULL,
    query TEXT NOT NULL,
    action TEXT NOT NULL,
    label TEXT NOT NULL,
    PRIMARY KEY (facet, rule)
) WITHOUT ROWID;

-- The first row of each live story that a rule decided.
CREATE TABLE IF NOT EXISTS rule_hits (
    facet TEXT NOT NULL,
    rule TEXT NOT NULL,
    story TEXT NOT NULL,
    seq INTEGER NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    PRIMARY KEY (story, facet, rule)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS rule_hits_by_seq ON rule_hits (seq);
CREATE INDEX IF NOT EXISTS rule_hits_by_rule ON rule_hits (facet, rule);

-- Rows whose headline is gone from `labels`, and that may still be in the tables above.
CREATE TABLE IF NOT EXISTS erased_labels (seq INTEGER PRIMARY KEY, is_expired INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS erased_labels_by_priority ON erased_labels (is_expired);

CREATE TRIGGER IF NOT EXISTS title_erased AFTER UPDATE OF title ON labels
WHEN old.title IS NOT NULL AND new.title IS NULL
BEGIN
    INSERT OR IGNORE INTO erased_labels VALUES (old.seq, false);
END;

CREATE TRIGGER IF NOT EXISTS label_deleted AFTER DELETE ON labels WHEN old.title IS NOT NULL
BEGIN
    INSERT OR IGNORE INTO erased_labels VALUES (old.seq, true);
END;
