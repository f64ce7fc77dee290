-- The verdict `tagged` gives an item an error type or a note, and no opinion of its label.
CREATE VIEW stored.latest_reviews AS
SELECT * FROM (
    SELECT * FROM stored.reviews
    QUALIFY row_number() OVER (PARTITION BY item, reviewer ORDER BY created DESC, rowid DESC) = 1
)
WHERE verdict IS NOT NULL;

CREATE OR REPLACE VIEW reviews AS
SELECT * FROM stored.latest_reviews WHERE verdict <> 'tagged';

CREATE VIEW tags AS
SELECT item, reviewer, error_type, note, created FROM stored.latest_reviews
WHERE error_type IS NOT NULL OR note IS NOT NULL;
