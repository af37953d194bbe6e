-- Built-in data is defined in views, because a FOR ALL TABLES publication would replicate a table's rows to subscribers.
CREATE VIEW bench_lab.builtin_ddl (name, create_sql, drop_sql) AS VALUES ('shop_login', $$
CREATE TEMP TABLE session_events (
    id serial PRIMARY KEY, session_id uuid, user_id bigint, event_type text,
    occurred_at timestamptz, page_url text, referrer text, user_agent text,
    ip_address inet, country text, city text, device text,
    browser text, locale text, screen_width int, screen_height int,
    product_id bigint, category_id int, search_term text, campaign text,
    duration_ms int, scroll_percent int, is_mobile boolean, is_bounce boolean,
    details jsonb);
CREATE INDEX ON session_events (session_id);
CREATE INDEX ON session_events (user_id);
CREATE INDEX ON session_events (occurred_at);
CREATE TEMP TABLE last_visited (
    visited_at timestamptz DEFAULT now() PRIMARY KEY, user_id bigint, product_id bigint, title text,
    page_url text, category_id int, price numeric, seconds_spent int,
    source text, is_favorite boolean);
CREATE TEMP TABLE last_purchases (
    user_id bigint, product_id bigint, order_id bigint, chosen_at timestamptz,
    title text, description text, sku text, brand text,
    category_id int, color text, size text, quantity int,
    unit_price numeric, discount numeric, tax numeric, total numeric,
    currency text, coupon text, seller_id bigint, warehouse_id int,
    weight_grams int, shipping_method text, shipping_cost numeric, ship_country text,
    ship_city text, ship_postcode text, payment_method text, status text,
    rating int, review text, is_gift boolean, gift_note text,
    is_in_stock boolean, expected_on date, updated_at timestamptz,
    PRIMARY KEY (user_id, product_id));
CREATE INDEX ON last_purchases (order_id);
CREATE INDEX ON last_purchases (chosen_at);
CREATE INDEX ON last_purchases (category_id);
CREATE INDEX ON last_purchases (seller_id);
CREATE TEMP TABLE selected_but_not_purchased (LIKE pg_temp.last_purchases, PRIMARY KEY (user_id, product_id));
CREATE INDEX ON selected_but_not_purchased (order_id);
CREATE INDEX ON selected_but_not_purchased (chosen_at);
CREATE INDEX ON selected_but_not_purchased (category_id);
CREATE INDEX ON selected_but_not_purchased (seller_id);
CREATE TEMP TABLE cart_items (
    id uuid DEFAULT gen_random_uuid() PRIMARY KEY, user_id bigint, product_id bigint, title text,
    sku text, color text, size text, quantity int,
    unit_price numeric, discount numeric, currency text, added_at timestamptz,
    is_saved boolean, is_gift boolean, note text);
$$, $$
DROP TABLE pg_temp.session_events, pg_temp.last_visited, pg_temp.last_purchases,
    pg_temp.selected_but_not_purchased, pg_temp.cart_items;
$$), ('pivot_table', $$
CREATE TEMP TABLE sales_pivot (
    id serial PRIMARY KEY, created_at timestamp DEFAULT now(), is_active boolean DEFAULT true,
    jan_orders int DEFAULT 0, jan_revenue numeric DEFAULT 0,
    feb_orders int DEFAULT 0, feb_revenue numeric DEFAULT 0,
    mar_orders int DEFAULT 0, mar_revenue numeric DEFAULT 0,
    apr_orders int DEFAULT 0, apr_revenue numeric DEFAULT 0,
    may_orders int DEFAULT 0, may_revenue numeric DEFAULT 0,
    jun_orders int DEFAULT 0, jun_revenue numeric DEFAULT 0,
    jul_orders int DEFAULT 0, jul_revenue numeric DEFAULT 0,
    aug_orders int DEFAULT 0, aug_revenue numeric DEFAULT 0,
    sep_orders int DEFAULT 0, sep_revenue numeric DEFAULT 0,
    oct_orders int DEFAULT 0, oct_revenue numeric DEFAULT 0,
    nov_orders int DEFAULT 0, nov_revenue numeric DEFAULT 0,
    dec_orders int DEFAULT 0, dec_revenue numeric DEFAULT 0,
    year int, updated_at timestamp, region text NOT NULL, product text NOT NULL);
CREATE INDEX ON sales_pivot (year);
CREATE INDEX ON sales_pivot (region);
CREATE INDEX ON sales_pivot (product);
CREATE INDEX ON sales_pivot (created_at);
$$, $$
DROP TABLE pg_temp.sales_pivot;
$$);
COMMENT ON VIEW bench_lab.builtin_ddl IS 'DDL of the built-in footprints; create_sql || drop_sql is a valid script for bench_run()';
