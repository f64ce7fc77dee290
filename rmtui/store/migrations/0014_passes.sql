-- The batches that went through the language model's weights. Earlier work did not count them.
ALTER TABLE stored.work ADD COLUMN passes BIGINT;
