"""Texts on which an export measures a model. A model wrote them, in the manner of agent steps."""

#: For each language, pairs that say the same thing. Different pairs have nothing in common.
#: The nth pair of each language translates the nth English pair.
PARAPHRASES = {
    "en": [
        ("search smartwatch price", "look up how much the smart watch costs"),
        ("The tests still fail, so I will run them again.", "Let me rerun the failing tests."),
        ("Error: permission denied", "You are not allowed to access this."),
        ("Book a flight to Paris for Monday.", "Reserve a Monday plane ticket to Paris."),
        ("Will it rain tomorrow?", "weather forecast for tomorrow, chance of rain"),
        ("I could not find that order.", "Sorry, no such order seems to exist."),
        ("Install the missing package with pip.", "pip install the library that is absent"),
        ("Thanks, and have a nice day!", "Thank you, enjoy the rest of your day."),
    ],
    "ko": [
        ("스마트워치 가격 검색", "스마트 워치가 얼마인지 찾아보기"),
        ("테스트가 또 실패해서 다시 실행하겠습니다.", "실패한 테스트를 한 번 더 돌려 볼게요."),
        ("오류: 권한이 거부되었습니다", "접근할 권한이 없습니다."),
        ("월요일 파리행 항공편을 예약해 주세요.", "파리 가는 월요일 비행기표를 잡아 줘."),
        ("내일 비가 올까요?", "내일 일기 예보와 강수 확률"),
        ("해당 주문을 찾을 수 없습니다.", "죄송하지만 그런 주문은 없는 것 같습니다."),
    ],
    "ja": [
        ("スマートウォッチの価格を検索", "スマートウォッチがいくらか調べる"),
        ("テストがまた失敗したので再実行します。", "落ちたテストをもう一度走らせてみます。"),
        ("エラー：権限が拒否されました", "アクセスする権限がありません。"),
        ("月曜日のパリ行きの便を予約してください。", "パリへの月曜の航空券を取って。"),
        ("明日は雨が降りますか？", "明日の天気予報と降水確率"),
        ("その注文は見つかりませんでした。", "申し訳ありませんが、該当する注文はないようです。"),
    ],
    "zh": [
        ("搜索智能手表价格", "查一下智能手表多少钱"),
        ("测试又失败了，我再运行一次。", "让我重新跑一遍没通过的测试。"),
        ("错误：权限被拒绝", "你无权访问此内容。"),
        ("请预订周一飞往巴黎的航班。", "帮我订一张星期一去巴黎的机票。"),
        ("明天会下雨吗？", "明天的天气预报和降雨概率"),
        ("找不到该订单。", "抱歉，这个订单好像不存在。"),
    ],
}

#: Further reference texts, of other shapes and lengths.
OTHER_TEXTS = [
    "ok",
    'read_file {"path": "src/app/main.py", "lines": [120, 180]}',
    "$ grep -rn 'def parse' . | head -5\n./lib/io.py:42:def parse(text):\n\texit code 0",
    " ".join(first for first, _ in PARAPHRASES["en"]),
    " ".join(first for pairs in PARAPHRASES.values() for first, _ in pairs[:2]),
]
