import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.BatchReceivePolicy;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Messages;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/** Stores the messages whose ids are new to the table "seen", and acknowledges after the commit. */
final class TableConsumer extends Role {
    private static final int BATCH = 1000;
    private static final String STORE = """
            WITH batch(id, body) AS (SELECT * FROM unnest(?::text[], ?::text[])),
            unseen AS (INSERT INTO seen SELECT id FROM batch ON CONFLICT DO NOTHING RETURNING id)
            INSERT INTO received(body) SELECT body FROM batch JOIN unseen USING (id)""";

    private Consumer<byte[]> consumer;
    private Connection database;
    private PreparedStatement store;

    @Override
    void open(List<String> topics) throws Exception {
        BatchReceivePolicy policy = BatchReceivePolicy.builder()
                .maxNumMessages(BATCH)
                .timeout(5, TimeUnit.MILLISECONDS)
                .build();
        consumer = client.newConsumer()
                .topic(topics.get(0))
                .subscriptionName("peer")
                .subscriptionType(SubscriptionType.Shared)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .receiverQueueSize(5 * BATCH)
                .batchReceivePolicy(policy)
                .subscribe();
        database = connect();
        store = database.prepareStatement(STORE);
    }

    @Override
    void close() throws Exception {
        consumer.close();
        database.close();
    }

    /** "consume" returns how many rows it has stored, once that is enough or no more come. */
    @Override
    long perform(String request, List<String> arguments) throws Exception {
        if (!request.equals("consume")) {
            return super.perform(request, arguments);
        }
        long wanted = Long.parseLong(arguments.get(0));
        long stored = 0;
        long lastProgress = System.nanoTime();
        while (stored < wanted
                && System.nanoTime() - lastProgress < TimeUnit.SECONDS.toNanos(PATIENCE)) {
            Messages<byte[]> batch = consumer.batchReceive();
            if (batch.size() > 0) {
                stored += apply(batch);
                lastProgress = System.nanoTime();
            }
        }
        return stored;
    }

    private int apply(Messages<byte[]> batch) throws Exception {
        String[] ids = new String[batch.size()];
        String[] bodies = new String[batch.size()];
        int index = 0;
        for (Message<byte[]> message : batch) {
            ids[index] = message.getMessageId().toString();
            bodies[index++] = new String(message.getData(), StandardCharsets.UTF_8);
        }
        store.setArray(1, database.createArrayOf("text", ids));
        store.setArray(2, database.createArrayOf("text", bodies));
        int stored = store.executeUpdate();
        database.commit();
        consumer.acknowledgeAsync(batch);
        return stored;
    }
}
