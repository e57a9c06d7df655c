import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.BatchReceivePolicy;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Messages;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/**
 * Applies Debezium's events of the table "sales" to "sales_copy". Of a batch it keeps each key's
 * last event, runs one DELETE and one INSERT over arrays, and acknowledges after the commit.
 */
final class MirrorWriter extends Role {
    private static final int BATCH = 5000;
    private static final int SCALE_OF_TOTAL = 2;
    private static final String DELETE = "DELETE FROM sales_copy WHERE id = ANY (?::bigint[])";
    private static final String UPSERT = """
            INSERT INTO sales_copy SELECT * FROM unnest(
                ?::bigint[], ?::text[], ?::numeric[], ?::boolean[], ?::timestamptz[], ?::text[])
            ON CONFLICT (id) DO UPDATE
            SET customer = excluded.customer, total = excluded.total, paid = excluded.paid,
                placed_at = excluded.placed_at, note = excluded.note""";
    private static final List<String> COLUMNS =
            List.of("id", "customer", "total", "paid", "placed_at", "note");

    private final ObjectMapper json = new ObjectMapper();
    private Consumer<byte[]> consumer;
    private Connection database;
    private PreparedStatement delete;
    private PreparedStatement upsert;

    @Override
    void open(List<String> topics) throws Exception {
        BatchReceivePolicy policy = BatchReceivePolicy.builder()
                .maxNumMessages(BATCH)
                .timeout(20, TimeUnit.MILLISECONDS)
                .build();
        consumer = client.newConsumer()
                .topic(topics.get(0))
                .subscriptionName("peer")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .receiverQueueSize(4 * BATCH)
                .batchReceivePolicy(policy)
                .subscribe();
        database = connect();
        delete = database.prepareStatement(DELETE);
        upsert = database.prepareStatement(UPSERT);
    }

    @Override
    void close() throws Exception {
        consumer.close();
        database.close();
    }

    /** "consume" returns how many events it has applied, once that is enough or no more come. */
    @Override
    long perform(String request, List<String> arguments) throws Exception {
        if (!request.equals("consume")) {
            return super.perform(request, arguments);
        }
        long wanted = Long.parseLong(arguments.get(0));
        long applied = 0;
        long lastProgress = System.nanoTime();
        while (applied < wanted
                && System.nanoTime() - lastProgress < TimeUnit.SECONDS.toNanos(PATIENCE)) {
            Messages<byte[]> batch = consumer.batchReceive();
            if (batch.size() > 0) {
                apply(batch);
                applied += batch.size();
                lastProgress = System.nanoTime();
            }
        }
        return applied;
    }

    private void apply(Messages<byte[]> batch) throws IOException, SQLException {
        Map<Long, JsonNode> latest = new LinkedHashMap<>();
        Message<byte[]> last = null;
        for (Message<byte[]> message : batch) {
            JsonNode event = json.readTree(message.getData());
            JsonNode after = event.get("after");
            latest.put((after.isNull() ? event.get("before") : after).get("id").asLong(), after);
            last = message;
        }
        List<Long> gone = new ArrayList<>();
        List<JsonNode> rows = new ArrayList<>();
        latest.forEach((id, row) -> {
            if (row.isNull()) {
                gone.add(id);
            } else {
                rows.add(row);
            }
        });
        if (!gone.isEmpty()) {
            delete.setArray(1, database.createArrayOf("int8", gone.toArray(Long[]::new)));
            delete.executeUpdate();
        }
        if (!rows.isEmpty()) {
            store(rows);
        }
        database.commit();
        consumer.acknowledgeCumulativeAsync(last);
    }

    private void store(List<JsonNode> rows) throws IOException, SQLException {
        int parameter = 1;
        for (String column : COLUMNS) {
            String[] texts = new String[rows.size()];
            for (int index = 0; index < texts.length; index++) {
                JsonNode value = rows.get(index).get(column);
                texts[index] = column.equals("total") ? decimal(value) : value.asText(null);
            }
            upsert.setArray(parameter++, database.createArrayOf("text", texts));
        }
        upsert.executeUpdate();
    }

    private static String decimal(JsonNode bytes) throws IOException {
        return new BigDecimal(new BigInteger(bytes.binaryValue()), SCALE_OF_TOTAL).toString();
    }
}
