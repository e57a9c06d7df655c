import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.List;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;

/** Empties the outbox table into a batching producer, and commits once the broker has the rows. */
final class Poller extends Role {
    private static final int IDLE_MILLISECONDS = 2;
    private static final String TAKE = """
            WITH taken AS (
                DELETE FROM outbox
                WHERE id = ANY (ARRAY(SELECT id FROM outbox ORDER BY id LIMIT 2000))
                RETURNING id, key, body)
            SELECT key, body FROM taken ORDER BY id""";

    private Thread thread;
    private volatile boolean closing;

    @Override
    void open(List<String> topics) throws PulsarClientException {
        Producer<byte[]> producer = producerFor(topics.get(0)).create();
        closing = false;
        thread = new Thread(() -> poll(producer));
        thread.start();
    }

    @Override
    void close() throws InterruptedException {
        closing = true;
        thread.join();
    }

    private void poll(Producer<byte[]> producer) {
        try (Connection database = connect();
                Statement settings = database.createStatement();
                PreparedStatement take = database.prepareStatement(TAKE)) {
            // The table looks empty to the planner, however many dead rows it has.
            settings.execute("SET enable_seqscan = off");
            // A lost deletion is only one more duplicate.
            settings.execute("SET synchronous_commit = off");
            while (!closing) {
                boolean idle = true;
                try (ResultSet rows = take.executeQuery()) {
                    while (rows.next()) {
                        idle = false;
                        producer.newMessage()
                                .key(rows.getString(1))
                                .value(rows.getBytes(2))
                                .sendAsync();
                    }
                }
                producer.flush();
                database.commit();
                if (idle) {
                    Thread.sleep(IDLE_MILLISECONDS);
                }
            }
        } catch (Exception error) {
            Main.fail(error);
        }
    }
}
