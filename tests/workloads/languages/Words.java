// Sorts and counts words until it is killed.
import java.util.*;

public class Words {
    static int count() {
        List<String> items = new ArrayList<>();
        for (int number = 0; number < 5000; number++)
            items.add("word " + number * 7919 % 5003);
        Collections.sort(items);
        Map<String, Integer> counts = new HashMap<>();
        for (String item : items)
            counts.merge(item, 1, Integer::sum);
        return counts.size();
    }

    public static void main(String[] arguments) {
        System.out.println("{}");
        while (count() > 0)
            continue;
    }
}
