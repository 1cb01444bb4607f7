services:
  panel: {user: kiosk}
