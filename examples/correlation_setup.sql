CREATE TABLE names (name text);
CREATE TABLE insert_stream (name text);
CREATE TABLE commit_stream (at timestamptz DEFAULT now());
CREATE TABLE rollback_stream (at timestamptz DEFAULT now());

CREATE FUNCTION add_name() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pulsar.txn_cud(NULL, 'INSERT INTO names(name) VALUES (?);', NEW.name, 't1');
    PERFORM pulsar.txn_send('names', NEW.name, key => 'name', correlation_id => 't1');
    RETURN NULL;
END $$;
CREATE FUNCTION end_names() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pulsar.txn_cud(NULL, TG_ARGV[0], 't1');
    RETURN NULL;
END $$;

CREATE TRIGGER event AFTER INSERT ON insert_stream FOR EACH ROW EXECUTE FUNCTION add_name();
CREATE TRIGGER event AFTER INSERT ON commit_stream EXECUTE FUNCTION end_names('COMMIT');
CREATE TRIGGER event AFTER INSERT ON rollback_stream EXECUTE FUNCTION end_names('ROLLBACK');
